"""Separates a network's predictions from its own NMS or top-k, which ours replaces, and from masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detect.graph.editor import Foreign, Symbol, upstream
from detect.graph.elementwise import Activate
from detect.graph.nms import Nms
from detect.graph.op import require

_SUPPRESSIONS = ("NonMaxSuppression", "EfficientNMS_TRT", "TRT.EfficientNMS_TRT")
_TOP_K = ("TopK", "top_k")
_ARG_MAX = ("ArgMax", "arg_max")


@dataclass(frozen=True)
class Predictions:
    tensors: Sequence[Symbol]
    """With a value for every candidate box."""
    masks: Sequence[Symbol]
    """The outputs that are masks, or their prototypes."""
    selection: Sequence[Symbol]
    """The file's nodes that choose among the candidates, and those after them."""

    @property
    def mask_depths(self) -> list[int]:
        """For each output of prototypes, how many weights a box has for them."""
        return [mask.shape[1] for mask in self.masks if _is_prototype(mask)]

    def nms(self, usual: Nms, classes: int) -> Nms:
        """The Nms that does the work of the file's own choice, if it makes one."""
        best_classes = self._of_kind(_ARG_MAX)
        if not (suppressions := self._of_kind(_SUPPRESSIONS)):
            return replace(usual, iou=1.0, best_class_only=bool(best_classes)) if self.selection else usual
        node, op = suppressions[-1], suppressions[-1].op
        assert isinstance(op, Foreign)
        # A file that takes each box's best class keeps classes apart by moving their boxes.
        require(
            not best_classes or classes == 1 or set(best_classes) & set(upstream(node.inputs[:1])),
            "The model's built-in NMS ignores classes, which is not supported. Export it without agnostic_nms.",
        )
        stated = op.constants.get(3, op.constants.get("iou_threshold"))
        is_usable = stated is not None and stated.size == 1 and 0 <= stated.item() <= 1
        iou = float(stated.item()) if stated is not None and is_usable else usual.iou
        return replace(usual, iou=iou, best_class_only=bool(best_classes))

    def _of_kind(self, kinds: Sequence[str]) -> list[Symbol]:
        return [tensor for tensor in self.selection if _kind(tensor) in kinds]


def find_predictions(image: Symbol, outputs: Sequence[Symbol]) -> Predictions:
    masks = [output for output in outputs if _is_mask(output, image)]
    if len(masks) == len(outputs):
        return Predictions(outputs, (), ())
    outputs = [output for output in outputs if output not in masks]
    order = upstream(outputs)
    if not any(_kind(tensor) in (*_SUPPRESSIONS, *_TOP_K) for tensor in order):
        return Predictions(outputs, masks, ())
    from_image, selection = {image}, dict[Symbol, None]()
    for tensor in order:
        if not from_image.isdisjoint(tensor.inputs):
            from_image.add(tensor)
        chooses = isinstance(tensor.op, Foreign) or _kind(tensor) in (*_TOP_K, *_ARG_MAX)
        if chooses or any(source in selection for source in tensor.inputs):
            selection[tensor] = None

    # The last tensor that every path to the outputs goes through.
    live = from_image.intersection(outputs)
    for tensor in reversed(order):
        if live == {tensor} and tensor not in selection:
            if tensor.ndim == 3:
                return Predictions([tensor], masks, list(selection))
            break
        if tensor in live:
            live = live - {tensor} | from_image.intersection(tensor.inputs)
    for tensor in selection:
        if _kind(tensor) in _SUPPRESSIONS and not any(source in selection for source in tensor.inputs[:2]):
            return Predictions(tensor.inputs[:2], masks, list(selection))
    return Predictions(outputs, masks, list(selection))


def _is_mask(output: Symbol, image: Symbol) -> bool:
    return _is_prototype(output) or (output.ndim == 4 and output.shape[2:] == image.shape[2:])


def _is_prototype(output: Symbol) -> bool:
    return output.ndim == 4 and isinstance(output.op, Activate) and output.op.activation.name == "silu"


def _kind(tensor: Symbol) -> str:
    op = tensor.op
    return op.name if isinstance(op, Foreign) else op.kind if op else ""
