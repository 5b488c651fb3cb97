"""Trains the built-in detector: python -m training.train VOC_TRAINVAL RESNET18 DETR CHECKPOINT"""

import argparse
import copy
import math
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from training.heads import Network
from training.losses import dense_loss, second_stage_loss
from training.photos import Photos, load_photos, normalise, random_scenes
from training.teacher import Mimic, Teacher
from training.validate import validate

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = torch.bfloat16
SETTINGS = {
    "steps": (4292, "length of the run"),
    "batch": (96, "scenes a step"),
    "hold-out": (0, "photos to validate on, and not train on"),
    "rate": (2e-3, "peak learning rate of the neck and heads"),
    "backbone-rate": (6e-4, "peak learning rate of the backbone"),
    "decay": (0.05, "weight decay"),
    "mimic": (8.0, "weight of copying the teacher's features"),
    "mosaic": (0.6, "share of scenes that tile four photos"),
    "blend": (0.25, "share of scenes that overlay another"),
}


def train(photos: Photos, options: argparse.Namespace) -> Network:
    network, mimic = (part.to(DEVICE, memory_format=torch.channels_last) for part in (Network(), Mimic()))
    network.backbone.start_from(load_file(options.resnet, DEVICE), normalise(photos.pixels[: options.batch]))
    network.backbone.conv1.requires_grad_(False)  # its gradient costs much and teaches little
    teacher = Teacher(load_file(options.detr, DEVICE), HALF)
    average = copy.deepcopy(network).eval()
    averaged, current = (
        [x for x in n.state_dict().values() if x.is_floating_point()] for n in (average, network)
    )

    groups = {}
    for name, weight in [*network.named_parameters(), *mimic.named_parameters()]:
        rate = options.backbone_rate if name.startswith("backbone") else options.rate
        groups.setdefault((rate, options.decay * (weight.ndim > 1)), []).append(weight)
    optimiser = torch.optim.AdamW(
        [
            {"params": weights, "peak": rate, "weight_decay": decay}
            for (rate, decay), weights in groups.items()
        ],
        betas=(0.9, 0.99),
        fused=True,
    )

    for step in range(1, options.steps + 1):
        progress = step / options.steps
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * min(step / 100, 1) * (0.51 + 0.49 * math.cos(math.pi * progress))
        with torch.autocast(DEVICE, HALF):
            # The last tenth looks more like real photos.
            mosaic, blend = (options.mosaic, options.blend) if progress < 0.9 else (0.25, 0)
            inputs, boxes, classes = random_scenes(photos, options.batch, mosaic, blend)
            backbone = network.backbone(inputs)
            neck = network.neck(*backbone)
            yolo, ssd = network.yolo(*neck), network.ssd(*neck)
            proposals, rois, rcnn = network.rcnn(neck[0], boxes)
        taught = teacher(inputs)
        with torch.autocast(DEVICE, HALF):
            copying = mimic(backbone, neck, taught)
        losses = torch.stack(
            [
                dense_loss(yolo, boxes, classes),
                0.6 * dense_loss(ssd, boxes, classes),
                0.3 * dense_loss(proposals, boxes, 0 * classes),
                0.6 * second_stage_loss(rcnn, rois, boxes, classes),
                *options.mimic * copying,
            ]
        )
        optimiser.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10)
        optimiser.step()
        torch._foreach_lerp_(averaged, current, min(1, 20 / step))  # about the last twentieth of the run
        if step % 250 == 1:
            print(f"step {step}, {progress:.0%}:", *(f"{loss:.2f}" for loss in losses.tolist()), flush=True)
    return average


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for path in ("voc", "resnet", "detr", "checkpoint"):
        parser.add_argument(path, type=Path)
    for name, (default, meaning) in SETTINGS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()

    torch.manual_seed(0)
    photos = load_photos(options.voc, DEVICE)
    network = train(photos.take(slice(options.hold_out, None)), options)
    save_file({name: x.contiguous() for name, x in network.state_dict().items()}, options.checkpoint)
    if options.hold_out:
        print(validate(network, photos.take(slice(options.hold_out))))


if __name__ == "__main__":
    main()
