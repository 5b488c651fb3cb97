"""Writes a checkpoint as a Caffe network: python -m training.export CHECKPOINT PROTOTXT NPZ"""

import operator
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, fx, nn

from training.heads import CLASSES, Network, Rcnn, Reorg, Ssd, Yolo
from training.network import SIZE, Conv


class Caffe:
    """Collects layers as prototxt lines, and their weights in float16."""

    def __init__(self):
        self.lines = ["# Written by training/export.py.", 'name: "builtin"']
        self.weights = {}

    def add(self, name: str, kind: str, bottoms: list[str], *weights: Tensor, **blocks: dict) -> str:
        fields = {"name": f'"{name}"', "type": f'"{kind}"', "bottom": [f'"{b}"' for b in bottoms]}
        self.lines.append(f"layer {text(fields | {'top': fields['name']} | blocks)}")
        self.weights |= {f"{name}/{i}": w.detach().half().contiguous().numpy() for i, w in enumerate(weights)}
        return name

    def conv(self, name: str, layer: Conv, bottom: str) -> str:
        conv = (
            layer.conv if layer.conv.bias is not None else nn.utils.fuse_conv_bn_eval(layer.conv, layer.norm)
        )
        shape = {"kernel_size": conv.kernel_size[0], "stride": conv.stride[0], "pad": conv.padding[0]}
        shape = {"num_output": conv.out_channels} | shape
        self.add(name, "Convolution", [bottom], conv.weight, conv.bias, convolution_param=shape)
        return self.add(f"{name}.relu", "ReLU", [name]) if layer.relu else name

    def linear(self, name: str, bottom: str, weight: Tensor, bias: Tensor) -> str:
        return self.add(
            name, "InnerProduct", [bottom], weight, bias, inner_product_param={"num_output": len(bias)}
        )

    def reshape(self, name: str, bottom: str, *dim: int) -> str:
        return self.add(name, "Reshape", [bottom], reshape_param={"shape": {"dim": list(dim)}})


def text(value: object) -> str:
    if not isinstance(value, dict):
        return str(value).lower() if isinstance(value, bool) else str(value)
    fields = [
        (key, item) for key, items in value.items() for item in (items if type(items) is list else [items])
    ]
    return "{ " + " ".join(f"{key}{'' if type(x) is dict else ':'} {text(x)}" for key, x in fields) + " }"


def add_maps(caffe: Caffe, network: Network) -> tuple:
    """Traces the convolutional part, and returns the names of the maps that each head decodes."""

    class Maps(Network):
        def forward(self, data):
            fine, coarse = self.neck(*self.backbone(data))
            return self.yolo.maps(fine, coarse), self.ssd.maps(fine, coarse), self.rcnn.maps(fine)

    tracer = fx.Tracer()
    tracer.is_leaf_module = lambda module, _: isinstance(module, Conv | Reorg)
    plain = {
        F.relu: ("ReLU", {}),
        operator.add: ("Eltwise", {}),
        torch.cat: ("Concat", {}),
        F.interpolate: ("Upsample", {"upsample_param": {"scale": 2}}),
        "yolo.reorg": ("Reorg", {"reorg_param": {"stride": 2}}),
    }
    image, *nodes, output = tracer.trace(Maps()).nodes
    tops = {image: caffe.add("data", "Input", [], input_param={"shape": {"dim": [1, 3, SIZE, SIZE]}})}
    for node in nodes:
        bottoms = [tops[source] for source in node.all_input_nodes]
        if node.op == "call_module" and node.target not in plain:
            tops[node] = caffe.conv(node.target, network.get_submodule(node.target), *bottoms)
        elif node.target is F.max_pool2d:
            window = {
                "kernel_size": node.args[1],
                "stride": node.kwargs["stride"],
                "pad": node.kwargs["padding"],
            }
            window = {"pool": "MAX", "round_mode": "FLOOR"} | window
            tops[node] = caffe.add(node.name, "Pooling", bottoms, pooling_param=window)
        else:
            kind, blocks = plain[node.target]
            tops[node] = caffe.add(node.name, kind, bottoms, **blocks)
    return fx.map_arg(output.args[0], tops.get)


def add_yolo(caffe: Caffe, maps: list[str]) -> None:
    regions = []
    for level, (features, anchors) in enumerate(zip(maps, Yolo.ANCHORS, strict=True)):
        sides = {"anchor_width": [w for w, _ in anchors], "anchor_height": [h for _, h in anchors]}
        region = {"classes": CLASSES, **sides, "softmax": True, "nms_threshold": Yolo.NMS}
        regions.append(caffe.add(f"yolo.region{level}", "Region", [features], region_param=region))
    caffe.add("yolo", "Concat", regions)


def add_ssd(caffe: Caffe, maps: list[tuple[str, str]]) -> None:
    def gather(name: str, levels: list[str]) -> str:
        order = {"order": [0, 2, 3, 1]}
        permuted = [
            caffe.add(f"{level}.permuted", "Permute", [level], permute_param=order) for level in levels
        ]
        return caffe.add(name, "Concat", [caffe.add(f"{x}.flat", "Flatten", [x]) for x in permuted])

    offsets, scores = map(gather, ("ssd.offsets", "ssd.scores"), zip(*maps, strict=True))
    rows = caffe.reshape("ssd.rows", scores, 0, -1, 1 + CLASSES)
    chances = caffe.add("ssd.softmax", "Softmax", [rows], softmax_param={"axis": 2})
    chances = caffe.add("ssd.chances", "Flatten", [chances])
    priors = []
    for level, ((features, _), size) in enumerate(zip(maps, Ssd.MIN_SIZES, strict=True)):
        shapes = {"min_size": size, "aspect_ratio": 2, "flip": True, "clip": False, "variance": Ssd.VARIANCE}
        priors.append(
            caffe.add(f"ssd.priors.{level}", "PriorBox", [features, "data"], prior_box_param=shapes)
        )
    priors = caffe.add("ssd.priors", "Concat", priors, concat_param={"axis": 2})
    output = {"num_classes": 1 + CLASSES, "share_location": True, "code_type": "CENTER_SIZE"}
    output |= {"nms_param": {"nms_threshold": Ssd.NMS, "top_k": 400}, "keep_top_k": 200}
    caffe.add("ssd", "DetectionOutput", [offsets, chances, priors], detection_output_param=output)


def add_rcnn(caffe: Caffe, rcnn: Rcnn, offsets: str, scores: str, features: str) -> None:
    info = caffe.add("im_info", "Input", [], input_param={"shape": {"dim": [1, 3]}})
    pairs = caffe.add("rcnn.rpn_softmax", "Softmax", [caffe.reshape("rcnn.rpn_pairs", scores, 0, 2, -1, 0)])
    chances = caffe.reshape("rcnn.rpn_chances", pairs, 0, 2 * len(rcnn.anchors), -1, 0)
    proposal = {"feat_stride": rcnn.STRIDE, "base_size": 16, "min_size": 0}
    proposal |= {"ratio": list(rcnn.RATIOS), "scale": list(rcnn.SCALES), "nms_thresh": rcnn.PROPOSAL_NMS}
    proposal |= {"pre_nms_topn": rcnn.CANDIDATES, "post_nms_topn": rcnn.PROPOSALS}
    rois = caffe.add("rcnn.rois", "Proposal", [chances, offsets, info], proposal_param=proposal)
    align = {"pooled_h": rcnn.BINS, "pooled_w": rcnn.BINS, "spatial_scale": 1 / rcnn.STRIDE}
    align |= {"sampling_ratio": 2, "aligned": True}
    x = caffe.add("rcnn.pooled", "ROIAlign", [features, rois], roi_align_param=align)
    for name in ("hidden1", "hidden2"):
        x = caffe.linear(f"rcnn.{name}", x, *rcnn.get_submodule(name).parameters())
        x = caffe.add(f"{x}.relu", "ReLU", [x])
    # Faster R-CNN expects a box for each class; ours share one.
    per_class = (torch.cat([rcnn.DEVIATION * shared] * (1 + CLASSES)) for shared in rcnn.offsets.parameters())
    offsets = caffe.linear("rcnn.offsets", x, *per_class)
    chances = caffe.add(
        "rcnn.chances", "Softmax", [caffe.linear("rcnn.scores", x, *rcnn.scores.parameters())]
    )
    caffe.add(
        "rcnn", "RCNNOutput", [rois, offsets, chances, info], rcnn_output_param={"nms_threshold": rcnn.NMS}
    )


def export(network: Network, prototxt: Path, npz: Path) -> None:
    caffe = Caffe()
    yolo, ssd, rcnn = add_maps(caffe, network.eval())
    add_yolo(caffe, yolo)
    add_ssd(caffe, ssd)
    add_rcnn(caffe, network.rcnn, *rcnn)
    prototxt.write_text("\n".join(caffe.lines) + "\n")
    np.savez(npz, **caffe.weights)  # compressing would save 7% and slow every start


if __name__ == "__main__":
    checkpoint, prototxt, npz = map(Path, sys.argv[1:])
    trained = Network()
    trained.load_state_dict(load_file(checkpoint))
    export(trained, prototxt, npz)
