"""DETR's backbone and encoder, frozen. Copying their features teaches far more than 5,011 photos' boxes."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from training.boxes import cells
from training.network import COARSE, FINE

RESNET = "model.backbone.conv_encoder.model"


class Teacher:
    def __init__(self, detr: dict[str, Tensor], dtype: torch.dtype):
        self.weights = {name: weight.to(dtype) for name, weight in detr.items()}
        self.folded = {}
        for name, weight in detr.items():
            if name.startswith(RESNET) and weight.ndim == 4:
                layer = name.removeprefix(RESNET).removesuffix(".weight")
                norm = RESNET + layer.replace("conv", "bn").replace("downsample.0", "downsample.1")
                gain = detr[f"{norm}.weight"] * (detr[f"{norm}.running_var"] + 1e-5).rsqrt()
                bias = detr[f"{norm}.bias"] - detr[f"{norm}.running_mean"] * gain
                weight = (weight * gain.view(-1, 1, 1, 1)).to(dtype, memory_format=torch.channels_last)
                self.folded[layer] = weight, bias.to(dtype)

    def conv_relu(self, x: Tensor, layer: str, stride: int = 1, shortcut: Tensor | None = None) -> Tensor:
        weight, bias = self.folded[layer]
        geometry = [stride] * 2, [weight.shape[-1] // 2] * 2, [1, 1], 1
        if not x.is_cuda:
            return F.relu(F.conv2d(x, weight, bias, *geometry) + (0 if shortcut is None else shortcut))
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        return torch.cudnn_convolution_add_relu(x, weight, shortcut, 1, bias, *geometry)

    def stage(self, x: Tensor, number: int, blocks: int) -> Tensor:
        for index in range(blocks):
            block, stride = f".layer{number}.{index}", 2 if number > 1 and index == 0 else 1
            shortcut = x if index else F.conv2d(x, *self.folded[f"{block}.downsample.0"], stride)
            x = self.conv_relu(self.conv_relu(x, f"{block}.conv1"), f"{block}.conv2", stride)
            x = self.conv_relu(x, f"{block}.conv3", shortcut=shortcut)
        return x

    def pair(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"model.{layer}.weight"], self.weights[f"model.{layer}.bias"]

    def encode(self, features: Tensor) -> Tensor:
        side = features.shape[-1]
        frequencies = 10000 ** -(torch.arange(64, device=features.device) / 64)
        angles = (cells(features).flip(-1).mT + 1) * (2 * math.pi / side) * frequencies
        place = torch.stack([angles.sin(), angles.cos()], -1).flatten(1).to(features.dtype)
        x = F.conv2d(features, *self.pair("input_projection")).flatten(2).mT
        for layer in (f"encoder.layers.{index}" for index in range(6)):
            query, key, value = (
                F.linear(source, *self.pair(f"{layer}.self_attn.{role}_proj"))
                .unflatten(2, (8, 32))
                .transpose(1, 2)
                for role, source in zip("qkv", (x + place, x + place, x), strict=True)
            )
            attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
            x = x + F.linear(attended, *self.pair(f"{layer}.self_attn.out_proj"))
            x = F.layer_norm(x, [256], *self.pair(f"{layer}.self_attn_layer_norm"))
            x = x + F.linear(F.linear(x, *self.pair(f"{layer}.fc1")).relu_(), *self.pair(f"{layer}.fc2"))
            x = F.layer_norm(x, [256], *self.pair(f"{layer}.final_layer_norm"))
        return x.mT.unflatten(2, (side, side))

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        x = F.max_pool2d(self.conv_relu(inputs, ".conv1", 2), 3, 2, 1)
        fine = self.stage(self.stage(self.stage(x, 1, 3), 2, 4), 3, 6)
        coarse = self.stage(fine, 4, 3)
        return [fine, coarse, self.encode(coarse)]


class Mimic(nn.Module):
    """Scores how well our maps predict the teacher's standardised ones. It is dropped after training."""

    def __init__(self):
        super().__init__()
        self.fine = nn.Conv2d(256 + FINE, 1024, 1)
        self.coarse = nn.Conv2d(512 + COARSE, 2048, 1)
        self.encoded = nn.Sequential(nn.Conv2d(COARSE + FINE, 512, 1), nn.ReLU(), nn.Conv2d(512, 256, 1))

    def forward(
        self, backbone: tuple[Tensor, Tensor], neck: tuple[Tensor, Tensor], taught: list[Tensor]
    ) -> Tensor:
        ours = (
            self.fine(torch.cat([backbone[0], neck[0]], 1)),
            self.coarse(torch.cat([backbone[1], neck[1]], 1)),
            self.encoded(torch.cat([F.avg_pool2d(neck[0], 2), neck[1]], 1)),
        )
        theirs = (F.batch_norm(x, None, None, training=True, eps=1e-3) for x in taught)
        return torch.stack([F.mse_loss(a, b) for a, b in zip(ours, theirs, strict=True)])
