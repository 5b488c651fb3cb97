"""VOC photos held on the GPU, and the random scenes made from them."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from torch import Tensor

from detect.evaluation.voc import read_voc
from training.boxes import area, bilinear_weights
from training.network import MEAN, SCALE, SIZE

MAX_OBJECTS = 42  # the fullest photo in VOC2007


class Photos(NamedTuple):
    pixels: Tensor  # (N, 3, SIZE, SIZE), RGB
    boxes: Tensor  # (N, MAX_OBJECTS, 4), corners in pixels; empty rows are zero
    classes: Tensor  # (N, MAX_OBJECTS)
    difficult: Tensor

    def take(self, which: Tensor | slice) -> "Photos":
        return Photos(*(field[which] for field in self))


def load_photos(folder: Path, device: str) -> Photos:
    def load(photo):
        pixels = cv2.cvtColor(cv2.imread(str(photo.path)), cv2.COLOR_BGR2RGB)
        height, width, _ = pixels.shape
        rows = torch.zeros(MAX_OBJECTS, 6)
        rows[: len(photo.labels)] = torch.tensor([[*o.xyxy, o.class_id, o.ignored] for o in photo.labels])
        rows[:, :4] *= SIZE / torch.tensor([width, height, width, height])
        return torch.from_numpy(cv2.resize(pixels, (SIZE, SIZE))).permute(2, 0, 1), rows

    with ThreadPoolExecutor() as pool:
        loaded = zip(*pool.map(load, read_voc(folder, "trainval").photos), strict=True)
    pixels, rows = (torch.stack(field).to(device) for field in loaded)
    return Photos(pixels, rows[..., :4], rows[..., 4].long(), rows[..., 5].bool())


def normalise(pixels: Tensor) -> Tensor:
    return torch.stack([pixels[:, channel].float() - MEAN[channel] for channel in range(3)], 1) * SCALE


def recolour(pixels: Tensor) -> Tensor:
    """Normalises, with random saturation, hue, contrast and brightness."""
    count, device = len(pixels), pixels.device
    saturation, contrast, brightness = torch.rand(3, count, 1, 1, device=device) * 2 - 1
    colour = torch.eye(3, device=device) - 1 / 3
    colour = colour * (1 + 0.7 * saturation) + 0.15 * torch.randn(count, 3, 3, device=device) @ colour
    matrix = (colour + 1 / 3) * (0.4 * contrast).exp()
    return torch.baddbmm(0.5 * brightness, matrix, normalise(pixels).flatten(2)).view(pixels.shape)


def paste(photos: Photos, low: Tensor, high: Tensor, zoom: Tensor) -> tuple[Tensor, Tensor]:
    """Zooms, stretches, flips and shifts each photo into the region from `low` to `high`, each (N, 2)."""
    size, stretch, shift, flip = torch.rand(4, *low.shape, device=low.device)
    zoom = zoom * ((size[:, :1] - 0.5) * math.log(2.6) + (stretch - 0.5) * math.log(1.4)).exp()
    centre = low + zoom * SIZE / 2 + shift * (high - low - zoom * SIZE)
    zoom[:, 0] *= torch.where(flip[:, 0] < 0.5, -1, 1)

    target = torch.arange(SIZE, device=low.device) + 0.5
    source = (target - centre[..., None]) / zoom[..., None] + SIZE / 2
    inside = (target >= low[..., None]) & (target < high[..., None])
    across, down = bilinear_weights(torch.where(inside, source - 0.5, -1), SIZE)[:, :, None].unbind(1)
    pixels = down @ recolour(photos.pixels) @ across.mT

    corners = (photos.boxes.unflatten(-1, (2, 2)) - SIZE / 2) * zoom[:, None, None] + centre[:, None, None]
    whole = torch.cat([corners.amin(2), corners.amax(2)], -1)
    seen = whole.clamp(low.repeat(1, 2)[:, None], high.repeat(1, 2)[:, None])
    visible = (area(seen) > 0.2 * area(whole)) & ((seen[..., 2:] - seen[..., :2]).amin(-1) > 5)
    return pixels, seen * visible[..., None]


def random_scenes(photos: Photos, count: int, mosaic: float, blend: float) -> tuple[Tensor, Tensor, Tensor]:
    """Inputs, boxes and classes. A share `mosaic` tiles four photos; a share `blend` overlays two scenes."""
    device = photos.pixels.device
    tiled, blended = round(count * mosaic), round(count * blend)

    # The first `count` tiles are whole scenes or top left quarters; the other quarters follow.
    split = SIZE * (0.25 + 0.5 * torch.rand(count, 2, device=device))
    split[tiled:] = SIZE
    scene = torch.cat([torch.arange(count, device=device), torch.arange(tiled, device=device).repeat(3)])
    quarter = torch.arange(-count, 3 * tiled, device=device).div(max(tiled, 1), rounding_mode="floor") + 1
    quarter[:count] = 0
    far = torch.stack([quarter % 2, quarter // 2], 1).bool()
    low, high = torch.where(far, split[scene], 0), torch.where(far, SIZE, split[scene])
    tiles = photos.take(torch.randint(len(photos.pixels), scene.shape, device=device))
    parts, part_boxes = paste(tiles, low, high, torch.where(scene < tiled, 0.7, 1.0)[:, None])

    pixels = parts[:count]
    pixels[:tiled] += parts[count:].unflatten(0, (3, tiled)).sum(0)
    rows = torch.zeros(count, 4, MAX_OBJECTS, 5, device=device)
    rows[scene, quarter] = torch.cat([part_boxes, tiles.classes[..., None]], -1)

    order = torch.rand(count, device=device).argsort()
    pixels, rows = pixels[order], rows[order].flatten(1, 2)
    pixels[:blended] = 0.6 * (pixels[:blended] + pixels[count - blended :])
    rows = torch.cat([rows, torch.cat([rows[count - blended :], 0 * rows[blended:]])], 1)
    rows = rows.take_along_dim(area(rows[..., :4]).topk(MAX_OBJECTS).indices[..., None], 1)
    return pixels.contiguous(memory_format=torch.channels_last), rows[..., :4], rows[..., 4].long()
