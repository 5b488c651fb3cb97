"""The reader of DETR with a ResNet backbone, from Hugging Face's config.json and safetensors."""

from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from detect.arrays import Floats
from detect.errors import ModelError
from detect.formats.config import Config
from detect.formats.files import read_text
from detect.formats.heads import attach_head
from detect.graph.algebra import Attention
from detect.graph.editor import GraphEditor, Symbol
from detect.graph.elementwise import RELU, Activate, Activation, Affine, Binary
from detect.graph.graph import Graph
from detect.graph.movement import Constant
from detect.graph.normalize import LayerNorm
from detect.graph.op import Op, require
from detect.graph.preprocessing import IMAGE
from detect.graph.spatial import Conv, Pool
from detect.heads.detr import DETR_INPUT, softmax_head
from detect.heads.head import Backbone, as_rows
from detect.heads.metadata import Metadata
from detect.model import Model

_RESNET = "model.backbone.conv_encoder.model"
_Heads = Annotated[int, msgspec.Meta(gt=0)]


class _Settings(msgspec.Struct):
    """What the weights do not tell. Each literal is the only value that is implemented."""

    model_type: Literal["detr"]
    id2label: dict[int, str]
    encoder_attention_heads: _Heads = 8
    decoder_attention_heads: _Heads = 8
    activation_function: Literal["relu"] = "relu"
    position_embedding_type: Literal["sine"] = "sine"
    backbone: Literal["resnet50", "resnet101"] = "resnet50"
    dilation: bool = False


def read(network: Path, weights: Path | None, config: Config) -> Model:
    require(weights, f"{network} cannot be read without its weights, which give the layers' sizes.")
    try:
        settings = msgspec.json.decode(read_text(network), type=_Settings)
        arrays = load_file(str(weights))
    except msgspec.DecodeError as error:
        raise ModelError(
            f"{network} does not describe a DETR that detect reads: {error}. Export it to ONNX."
        ) from None
    except (SafetensorError, TypeError) as error:
        raise ModelError(f"{weights} is damaged, or holds neither float32 nor float16: {error}.") from None
    require(not settings.dilation, f"{network} has a dilated backbone. Export the model to ONNX.")
    size = config.size or DETR_INPUT.size
    assert size
    image = Symbol(GraphEditor(Graph({IMAGE: (1, 3, *size)})), IMAGE)
    try:
        boxes, logits = _Builder(image.editor, arrays, settings).predictions(image)
    except KeyError as error:
        raise ModelError(f"{weights} has no weights called {error}, so it is not this DETR's.") from None
    names = tuple(settings.id2label.get(number, str(number)) for number in range(logits.shape[2] - 1))
    backbone = Backbone(image, {"boxes": boxes, "logits": logits}, {}, Metadata(names=names), fixed_size=size)
    return replace(attach_head(backbone, softmax_head(boxes, logits), config), assumptions=())


class _Builder:
    """Tokens stay feature maps throughout: the encoder's are the backbone's cells, and the queries are one row."""

    def __init__(self, editor: GraphEditor, arrays: dict[str, Floats], settings: _Settings) -> None:
        self._editor, self._arrays, self._settings = editor, arrays, settings

    def predictions(self, image: Symbol) -> tuple[Symbol, Symbol]:
        memory = self._conv("model.input_projection", self._resnet(image))
        places = self._add("places", Constant(_sine_positions(*memory.shape[1:])))
        for name in self._numbered("model.encoder.layers", "fc1"):
            keys = self._add(f"{name}.keys", Binary("add"), memory, places)
            memory = self._attention(
                f"{name}.self_attn", self._settings.encoder_attention_heads, memory, keys, keys, memory
            )
            memory = self._feed_forward(name, memory)

        keys, heads = self._add("keys", Binary("add"), memory, places), self._settings.decoder_attention_heads
        table = self._array("model.query_position_embeddings.weight").T[None, :, None]
        queries, x = self._add("queries", Constant(table)), self._add("start", Constant(np.zeros_like(table)))
        for name in self._numbered("model.decoder.layers", "fc1"):
            placed = self._add(f"{name}.keys", Binary("add"), x, queries)
            x = self._attention(f"{name}.self_attn", heads, x, placed, placed, x)
            placed = self._add(f"{name}.queries", Binary("add"), x, queries)
            x = self._feed_forward(
                name, self._attention(f"{name}.encoder_attn", heads, x, placed, keys, memory)
            )
        boxes = x = self._layer_norm("model.decoder.layernorm", x)
        for number, activation in enumerate((RELU, RELU, Activation("sigmoid"))):
            boxes = self._conv(f"bbox_predictor.layers.{number}", boxes, activation=activation)
        logits = self._conv("class_labels_classifier", x)
        return as_rows([boxes], 4), as_rows([logits], logits.shape[1])

    def _resnet(self, image: Symbol) -> Symbol:
        x = self._conv(f"{_RESNET}.conv1", image, 2, f"{_RESNET}.bn1", RELU)
        x = self._add("pool", Pool("max", (3, 3), (2, 2), (1, 1, 1, 1)), x)
        for stage in range(1, 5):
            for index, name in enumerate(self._numbered(f"{_RESNET}.layer{stage}", "conv1")):
                stride, y = 2 if stage > 1 and not index else 1, x
                if not index:
                    x = self._conv(f"{name}.downsample.0", x, stride, f"{name}.downsample.1")
                y = self._conv(f"{name}.conv1", y, 1, f"{name}.bn1", RELU)
                y = self._conv(f"{name}.conv2", y, stride, f"{name}.bn2", RELU)
                y = self._conv(f"{name}.conv3", y, 1, f"{name}.bn3")
                x = self._add(name, Binary("add", RELU), y, x)
        return x

    def _attention(self, name: str, heads: int, residual: Symbol, *inputs: Symbol) -> Symbol:
        projected = [self._conv(f"{name}.{part}_proj", x) for part, x in zip("qkv", inputs, strict=True)]
        attended = self._add(name, Attention(heads, (heads / residual.shape[1]) ** 0.5), *projected)
        total = self._add(f"{name}.sum", Binary("add"), self._conv(f"{name}.out_proj", attended), residual)
        return self._layer_norm(f"{name}_layer_norm", total)

    def _feed_forward(self, name: str, x: Symbol) -> Symbol:
        y = self._conv(f"{name}.fc2", self._conv(f"{name}.fc1", x, activation=RELU))
        return self._layer_norm(f"{name}.final_layer_norm", self._add(f"{name}.sum", Binary("add"), y, x))

    def _conv(
        self, name: str, x: Symbol, stride: int = 1, norm: str = "", activation: Activation | None = None
    ) -> Symbol:
        weights = self._array(f"{name}.weight")
        weights = weights[..., None, None] if weights.ndim == 2 else weights
        bias = np.zeros(weights.shape[:1], np.float32) if norm else self._array(f"{name}.bias")
        pad = max(weights.shape[2:], default=0) // 2
        x = self._add(name, Conv(weights, bias, (stride, stride), (pad, pad, pad, pad)), x)
        if norm:
            gain, shift, mean, variance = (
                self._array(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")
            )
            require(
                gain.shape == shift.shape == mean.shape == variance.shape,
                f"'{norm}' has weights of unequal sizes.",
            )
            scale = gain / np.sqrt(variance + 1e-5)
            x = self._add(norm, Affine(scale, shift - mean * scale), x)
        return self._add(f"{name}.{activation.name}", Activate(activation), x) if activation else x

    def _layer_norm(self, name: str, x: Symbol) -> Symbol:
        return self._add(name, LayerNorm(1, self._array(f"{name}.weight"), self._array(f"{name}.bias")), x)

    def _add(self, name: str, op: Op, *inputs: Symbol) -> Symbol:
        return self._editor.add(op, *inputs, name=name.removeprefix(f"{_RESNET}.").removeprefix("model."))

    def _array(self, name: str) -> Floats:
        return self._arrays[name].astype(np.float32, copy=False)

    def _numbered(self, prefix: str, part: str) -> list[str]:
        """The first is always listed, so that its absence is reported."""
        later = (f"{prefix}.{number}" for number in count(1))
        return [f"{prefix}.0", *takewhile(lambda name: f"{name}.{part}.weight" in self._arrays, later)]


def _sine_positions(channels: int, rows: int, columns: int) -> Floats:
    """Half of the channels tell the row and half the column, as sines and cosines by turns."""
    require(channels % 2 == 0, "The model's width is odd.")
    index = np.arange(channels // 2)[:, None, None]
    places = (np.indices((rows, columns)) + 1) / np.reshape((rows, columns), (2, 1, 1)) * 2 * np.pi
    angles = places[:, None] / 10_000 ** (4 * (index // 2) / channels) + index % 2 * np.pi / 2
    return np.asarray(np.sin(angles), np.float32).reshape(1, channels, rows, columns)
