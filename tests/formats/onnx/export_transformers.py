"""Exports the transformer detectors from their own architectures, with seeded weights.

    python tests/formats/onnx/export_transformers.py FOLDER [NAME...]

Run it in an environment of its own with `torch torchvision transformers ultralytics onnx onnxscript`, then point
DETECT_TEST_TRANSFORMERS at FOLDER. With no name it writes those that the tests read. The names in FULL_SIZE are
the benchmark's, and a miniature's name may end in "-dynamo", for PyTorch's newer and slower exporter.
"""

import os
import sys
import warnings
from pathlib import Path

import cv2
import torch
import transformers as hf
from torchvision.ops import box_convert

PHOTO = Path(__file__).parents[3] / "examples/astronaut.jpg"
CANDIDATES = 20
"""Scores above 0.25 on the photo."""


def detr(depths, widths, **options):
    backbone = hf.ResNetConfig(
        embedding_size=widths[0] // 4, depths=depths, hidden_sizes=widths, out_features=["stage4"]
    )
    return hf.DetrConfig(backbone_config=backbone, num_labels=91, **options)


def rt_detr(widths, depth, **options):
    backbone = hf.RTDetrResNetConfig(
        embedding_size=widths[0],
        depths=[depth] * 4,
        hidden_sizes=widths,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    return hf.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=widths[1:],
        hidden_expansion=0.5,
        num_labels=80,
        **options,
    )


def d_fine(shrink, blocks, width, **options):
    def narrowed(*channels):
        return [max(count // shrink, 8) for count in channels]

    backbone = hf.HGNetV2Config(
        stem_channels=[3, *narrowed(16, 16)],
        stage_in_channels=narrowed(16, 64, 256, 512),
        stage_mid_channels=narrowed(16, 32, 64, 128),
        stage_out_channels=narrowed(64, 256, 512, 1024),
        hidden_sizes=narrowed(64, 256, 512, 1024),
        stage_num_blocks=[1, 1, blocks, 1],
        stage_numb_of_layers=[blocks + 1] * 4,
        use_learnable_affine_block=True,
        out_indices=[3, 4],
    )
    return hf.DFineConfig(
        backbone_config=backbone,
        encoder_in_channels=narrowed(512, 1024),
        feat_strides=[16, 32],
        encode_proj_layers=[1],
        num_feature_levels=2,
        encoder_hidden_dim=width,
        d_model=width,
        decoder_in_channels=[width] * 2,
        encoder_ffn_dim=4 * width,
        decoder_ffn_dim=4 * width,
        hidden_expansion=0.34,
        depth_mult=0.5,
        num_labels=80,
        **options,
    )


def rf_detr(side, width, heads, stages, **options):
    backbone = hf.RfDetrDinov2Config(
        hidden_size=width,
        num_attention_heads=heads,
        num_hidden_layers=stages[-1],
        out_indices=stages,
        image_size=side,
        patch_size=16,
        num_windows=2,
    )
    return hf.RfDetrConfig(
        backbone_config=backbone, decoder_n_points=2, decoder_layers=2, group_detr=1, num_labels=91, **options
    )


def yolos(width, heads, layers, **options):
    return hf.YolosConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        num_labels=91,
        **options,
    )


SMALL = {"d_model": 32, "decoder_ffn_dim": 48, "num_queries": 30}
TWO_HEADS = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "decoder_layers": 2}
MINIATURE = {
    "detr": lambda: detr([1] * 4, [32] * 4, encoder_layers=1, encoder_ffn_dim=48, **SMALL, **TWO_HEADS),
    "rt-detr": lambda: rt_detr(
        [16, 16, 24, 32], 1, encoder_hidden_dim=32, decoder_in_channels=[32] * 3, **SMALL, **TWO_HEADS
    ),
    "d-fine": lambda: d_fine(16, 1, 32, decoder_n_points=[3, 6], num_queries=30, **TWO_HEADS),
    "rf-detr": lambda: rf_detr(
        128, 32, 2, [2, 3], decoder_self_attention_heads=2, decoder_cross_attention_heads=4, **SMALL
    ),
    "yolos": lambda: yolos(32, 2, 2, image_size=(96, 160), num_detection_tokens=30),
}
FULL_SIZE = {
    "detr-resnet-50": (lambda: detr([3, 4, 6, 3], [256, 512, 1024, 2048]), (800, 800)),
    "rt-detr-r18": (lambda: rt_detr([64, 128, 256, 512], 2, decoder_layers=3), (640, 640)),
    "d-fine-n": (lambda: d_fine(1, 2, 128, decoder_n_points=[6, 6], decoder_layers=3), (640, 640)),
    "rf-detr-nano": (lambda: rf_detr(384, 384, 6, [3, 6, 9, 12]), (384, 384)),
    "yolos-tiny": (lambda: yolos(192, 3, 12, use_mid_position_embeddings=False), (512, 512)),
}
"""The published sizes of each family's smallest model."""


class Outputs(torch.nn.Module):
    """What Hugging Face's own exporter keeps."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, *inputs):
        found = self.network(*inputs)
        return found.logits, found.pred_boxes


def pixels(size, is_standardised):
    photo = cv2.resize(cv2.imread(str(PHOTO)), size[::-1])[..., ::-1] / 255
    if is_standardised:
        photo = (photo - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return torch.tensor(photo, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()


def standardise(layer, _, output):
    """Give a layer's outputs a deviation near 1, and take away most of what all places share."""
    axis = 1 if isinstance(layer, torch.nn.Conv2d) else output.ndim - 1
    rows = output.movedim(axis, -1).flatten(0, -2)
    if layer.bias is not None and len(rows) > 1:
        shared = 0.8 * rows.mean(0)
        layer.bias -= shared
        output = (output.movedim(axis, -1) - shared).movedim(-1, axis)
    gain = 0.7 / output.std().clamp(min=1e-2)
    for parameter in layer.parameters(recurse=False):
        parameter *= gain
    return output * gain


@torch.no_grad()
def seeded(config, size):
    """A network whose signals neither die out nor saturate on the photo, and that photo as its input."""
    torch.manual_seed(0)
    network = Outputs(hf.AutoModelForObjectDetection.from_config(config)).eval()
    image = pixels(size, config.model_type not in ("rt_detr", "d_fine"))
    for module in network.modules():
        if config.model_type == "rf_detr" and hasattr(module, "interpolate_pos_encoding"):
            # As RF-DETR's own exporter does, since ONNX lacks this kind of resizing. The size is already right.
            module.interpolate_pos_encoding = lambda *_, table=module.position_embeddings: table
    return calibrated(network, image, config.num_labels), image


@torch.no_grad()
def calibrated(network, image, classes, predict=None):
    predict = predict or network
    for name, parameter in network.named_parameters():
        if parameter.ndim > 1:
            is_layer = name.endswith("weight") and "embeddings" not in name.split(".")[-2]
            parameter.normal_(0, parameter[0].numel() ** -0.5 if is_layer else 1)
        elif parameter.numel() > 1:
            parameter += 0.1 * torch.randn_like(parameter)
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)]
    hooks = [layer.register_forward_hook(standardise) for layer in layers]
    predict(image)
    for hook in hooks:
        hook.remove()

    last = []
    classifiers = [layer for layer in layers if len(layer.weight) - classes in (0, 1)]
    hooks = [layer.register_forward_hook(lambda layer, *_: last.append(layer)) for layer in classifiers]
    predict(image)
    for hook in hooks:
        hook.remove()
    classifier = last[-1]
    has_background = len(classifier.weight) > classes
    classifier.weight *= 8 if has_background else 2
    logits = predict(image)[0]
    if not has_background:
        classifier.bias -= logits.flatten().topk(CANDIDATES + 1).values[-2:].mean() + 1.0986
    return network


class Deployed(torch.nn.Module):
    """Ends as the exports from RT-DETR's and D-FINE's own repositories do: the best scores, and pixels."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, image, sizes):
        logits, boxes = self.network(image)
        _, queries, classes = map(int, logits.shape)
        corners = box_convert(boxes, "cxcywh", "xyxy") * sizes.repeat(1, 2).unsqueeze(1)
        scores, best = logits.sigmoid().flatten(1).topk(queries)
        rows = best // classes
        return best - rows * classes, corners.gather(1, rows.unsqueeze(-1).repeat(1, 1, 4)), scores


def export(network, inputs, path, outputs=("logits", "pred_boxes"), **options):
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    options = {"dynamo": False, "opset_version": 17} | options
    torch.onnx.export(network.eval(), tuple(inputs.values()), path, external_data=False, **names, **options)


def export_ultralytics(path):
    """Its RT-DETR has PyTorch's own attention layers, as the makers' repositories have."""
    from ultralytics.nn.modules import AIFI, Conv, RTDETRDecoder

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = torch.nn.Sequential(Conv(3, 8, 3, 2), Conv(8, 16, 3, 2), Conv(16, 32, 3, 2))
            self.down = torch.nn.Sequential(Conv(32, 32, 3, 2), AIFI(32, 48, 2))
            self.head = RTDETRDecoder(80, (32, 32), hd=32, nq=30, nh=2, ndl=2, d_ffn=48)

        def forward(self, image):
            fine = self.stem(image)
            return self.head([fine, self.down(fine)])

    torch.manual_seed(0)
    network, image = Network().eval(), pixels((128, 160), is_standardised=False)
    calibrated(network, image, 80, lambda image: network(image)[1][1])
    network.head.export, network.head.format = True, "onnx"
    export(network, {"images": image}, path, ["output0"])


def export_miniature(name, path):
    family = name.removesuffix("-dynamo").removesuffix("-deployed")
    network, image = seeded(MINIATURE[family](), (128, 128) if family == "rf-detr" else (128, 160))
    inputs = {"pixel_values": image}
    if name.endswith("-dynamo"):
        export(network, inputs, path, dynamo=True, opset_version=None, verbose=False)
    elif name.endswith("-deployed"):
        inputs = {"images": image, "orig_target_sizes": torch.tensor([[160, 128]])}
        export(Deployed(network), inputs, path, ["labels", "boxes", "scores"])
    else:
        if name == "detr":
            inputs["pixel_mask"] = torch.ones((1, 64, 64), dtype=torch.int64)
        axes = {0: "batch"} if name == "rf-detr" else {0: "batch", 2: "height", 3: "width"}
        # Before opset 17, layer normalisation is spelled out.
        export(network, inputs, path, opset_version=16, dynamic_axes={"pixel_values": axes})


def main(folder, *names):
    warnings.simplefilter("ignore")
    os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"  # ONNX has no assertions
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    for name in names or (*MINIATURE, "d-fine-deployed", "ultralytics", "yolos-dynamo"):
        path = folder / f"{name}.onnx"
        if name in FULL_SIZE:
            make, size = FULL_SIZE[name]
            network, image = seeded(make(), size)
            export(network, {"pixel_values": image}, path)
        elif name == "ultralytics":
            export_ultralytics(path)
        else:
            export_miniature(name, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
