"""The PyTorch peer: pinned uploads, then resizing, the network and decoding in CUDA graphs, then NMS.

Without a GPU it runs the same steps on the CPU, uncaptured, which serves to check it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from bench.peers.pipeline import Job
from bench.peers.torch_layers import DEVICE, Layer, channels_last, constant, layer
from bench.work import Checked, Work
from detect.arrays import Array
from detect.graph.graph import Graph
from detect.graph.movement import Constant
from detect.graph.nms import Nms
from detect.graph.op import Op
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from tests import reference

ON_GPU = DEVICE.type == "cuda"
Step = tuple[str, Layer, Sequence[str]]
"""The tensor made, how, and from which others."""


def detect_with(graph: Graph, info: Array, job: Job) -> Work:
    """The graph's outputs are the boxes and the scores that NMS chooses from."""
    torch.backends.cudnn.benchmark = True
    photos = [torch.from_numpy(photo) for photo in job.photos]
    pinned = torch.empty((len(photos), *photos[0].shape), dtype=torch.uint8, pin_memory=ON_GPU)
    uploaded = torch.stack(photos).to(DEVICE)
    values = {"photos": uploaded, IMAGE_INFO: constant(info)}
    runs = _compiled(graph, values, job)
    transfers = list(zip(photos, pinned, uploaded, strict=True))

    def work() -> list[Array]:
        for photo, staged, target in transfers:
            target.copy_(staged.copy_(photo), non_blocking=True)
        for run in runs:
            run()
        rows = _suppressed(job.nms, values["corners"], values[graph.outputs[1]])
        return [
            job.on_photo(rows[rows[:, 6] == index, :6][: job.nms.max_kept]) for index in range(len(photos))
        ]

    return work


def _compiled(graph: Graph, values: dict[str, Tensor], job: Job) -> list[Callable[[], None]]:
    """What to call, in order, to fill `values` with every tensor of the graph."""
    steps: list[Step] = [(IMAGE, _resize(job), ["photos"])]
    uncaptured = set()
    for node in graph.nodes:
        if isinstance(node.op, Constant):
            values[node.name] = constant(node.op.value, torch.float16)
        elif not node.reads:
            values[node.name] = constant(
                reference.run(graph.rebuilt(outputs=[node.name]).pruned(), {})[node.name]
            )
        elif isinstance(node.op, Nms):
            uncaptured.add(node.name)  # it waits for a count
            steps.append((node.name, _proposals(node.op), node.reads))
        else:
            steps.append(
                (node.name, layer(node.op, [graph.shapes[name] for name in node.inputs]), node.reads)
            )
    steps.append(("corners", partial(_corners, job.nms), graph.outputs[:1]))

    def run(part: Sequence[Step]) -> None:
        for name, function, inputs in part:
            values[name] = function(*(values[source] for source in inputs))

    runs = []
    for is_eager, part in groupby(steps, lambda step: step[0] in uncaptured):
        whole = partial(run, list(part))
        runs.append(whole if is_eager or not ON_GPU else _captured(whole))
        runs[-1]()
    return runs


def _captured(run: Callable[[], None]) -> Callable[[], None]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):  # cuDNN chooses its algorithms
            run()
    torch.cuda.synchronize()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        run()

    def replay(keeps_weights_alive: object = run) -> None:
        captured.replay()

    return replay


def _resize(job: Job) -> Layer:
    settings, place = job.preprocessing, job.place
    scale = constant(settings.scale, torch.float16)[:, None, None]
    shift = constant(-np.multiply(settings.mean, settings.scale), torch.float16)[:, None, None]
    rows, columns = place.canvas
    margins = place.left, columns - place.left - place.width, place.top, rows - place.top - place.height

    def resize(photos: Tensor) -> Tensor:
        x = F.interpolate(photos.permute(0, 3, 1, 2).half(), (place.height, place.width), mode="bilinear")
        x = F.pad(x, margins, value=settings.fill) if any(margins) else x
        return channels_last(shift.addcmul(x.flip(1) if settings.channels == "rgb" else x, scale))

    return resize


def _corners(nms: Nms, boxes: Tensor) -> Tensor:
    """As torchvision measures them."""
    boxes = boxes.float()
    first, second = boxes.chunk(2, -1)
    if nms.box_format == "cxcywh":
        return torch.cat([first - second / 2, first + second / 2], -1)
    return torch.cat([first, second + 1], -1) if nms.inclusive else boxes


def _proposals(nms: Nms) -> Layer:
    """For one photo. The last box is repeated if too few survive."""
    kept = torch.zeros((1, nms.max_kept, 4), device=DEVICE)  # a CUDA graph reads it here
    places = torch.arange(nms.max_kept, device=DEVICE)

    def propose(boxes: Tensor, scores: Tensor) -> Tensor:
        best, order = scores.flatten().topk(min(nms.top_k or scores.numel(), scores.numel()))
        candidates = boxes[0, order]
        chosen = torchvision.ops.nms(_corners(nms, candidates), best, nms.iou)
        return kept.copy_(candidates[chosen[places.clamp(max=len(chosen) - 1)]])

    return propose


def _suppressed(nms: Nms, corners: Tensor, scores: Tensor) -> Array:
    """Rows of (x1, y1, x2, y2, score, class, photo) on the host, best first."""
    if nms.best_class_only:
        best, labels = scores.max(2)
        photo, box = (best > nms.confidence).nonzero(as_tuple=True)
        label = labels[photo, box]
    else:
        photo, box, label = (scores > nms.confidence).nonzero(as_tuple=True)
    boxes = corners[photo, box, label] if corners.ndim == 4 else corners[photo, box]
    passed = scores[photo, box, label].float()
    groups = label if len(scores) == 1 else photo * scores.shape[2] + label
    is_end_to_end = nms.iou == 1
    kept = (
        passed.argsort(descending=True)
        if is_end_to_end
        else torchvision.ops.batched_nms(boxes, passed, groups, nms.iou)
    )
    rows: Array = torch.column_stack([boxes, passed, label, photo])[kept].cpu().numpy()
    rows[:, 2:4] -= nms.inclusive
    return rows


def run_op(op: Op, arrays: Sequence[Array]) -> Work:
    """torchvision's own op, with its data on the device."""
    tensors = [constant(array) for array in arrays]
    if isinstance(op, Nms):
        function = partial(torchvision.ops.nms, iou_threshold=op.iou)
    else:
        function = partial(layer(op, [array.shape for array in arrays]))

    def work() -> Tensor:
        result = function(*tensors)
        if ON_GPU:
            torch.cuda.synchronize()
        return result

    return Checked(work, lambda: work().cpu().numpy())
