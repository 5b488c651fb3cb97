"""The shared part of the network: a slimmed ResNet-18 and a neck that mixes its last two maps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIZE = 416
MEAN = (123.675, 116.28, 103.53)
SCALE = 0.0174
FINE, COARSE = 192, 256  # channels of the 26×26 and 13×13 maps that the heads read


class Conv(nn.Module):
    """Convolution, batch norm and ReLU. Without the norm it has a bias."""

    def __init__(self, inputs: int, outputs: int, size=1, stride=1, norm=True, relu=True):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=not norm)
        self.norm = nn.BatchNorm2d(outputs) if norm else nn.Identity()
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return x.relu_() if self.relu else x


class Block(nn.Module):
    """ResNet's basic block."""

    def __init__(self, inputs: int, outputs: int, middle: int | None = None):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = Conv(inputs, middle or outputs, 3, stride)
        self.conv2 = Conv(middle or outputs, outputs, 3, relu=False)
        self.downsample = Conv(inputs, outputs, 1, stride, relu=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.conv2(self.conv1(x)) + (self.downsample(x) if self.downsample else x))


class Backbone(nn.Module):
    """ResNet-18. Its last stage holds three quarters of the weights, so those layers are factored."""

    RANKS = (("0", "conv1", 192), ("0", "conv2", 224), ("1", "conv1", 128), ("1", "conv2", 128))

    def __init__(self):
        super().__init__()
        self.conv1 = Conv(3, 64, 7, 2)
        for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            self.add_module(f"layer{stage}", nn.Sequential(Block(inputs, outputs), Block(outputs, outputs)))
        for block, name, rank in self.RANKS:
            whole = self.layer4.get_submodule(f"{block}.{name}")
            thin = Conv(whole.conv.in_channels, rank, 3, whole.conv.stride[0], norm=False, relu=False)
            self.layer4.set_submodule(
                f"{block}.{name}", nn.Sequential(thin, Conv(rank, 512, relu=whole.relu))
            )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.layer3(self.layer2(self.layer1(F.max_pool2d(self.conv1(x), 3, 2, 1))))
        return fine, self.layer4(fine)

    @torch.no_grad()
    def start_from(self, imagenet: dict[str, Tensor], samples: Tensor) -> None:
        """Loads timm's weights. A factored layer keeps the principal components of its output on `samples`."""

        def load(layer: Conv, name: str) -> Tensor:
            conv, norm = (
                (f"{name}.0", f"{name}.1") if "downsample" in name else (name, name.replace("conv", "bn"))
            )
            layer.norm.load_state_dict({key: imagenet[f"{norm}.{key}"] for key in layer.norm.state_dict()})
            weight = imagenet[f"{conv}.weight"]
            # Batch norm cancels the scale, but at their own far larger one these weights would barely learn.
            return weight * 1.25 / weight.flatten(1).norm(dim=1).mean()

        def factor(name: str):
            def hook(pair: nn.Sequential, inputs: tuple[Tensor]) -> None:
                thin, wide = pair
                weight = load(wide, name)
                outputs = F.conv2d(inputs[0], weight, None, thin.conv.stride, 1).transpose(0, 1).flatten(1)
                spread = outputs.std(1, keepdim=True).clamp(min=1e-3)
                basis = torch.linalg.eigh((outputs / spread).cov()).eigenvectors[:, -thin.conv.out_channels :]
                thin.conv.weight.copy_(torch.tensordot((basis * spread.mean() / spread).T, weight, 1))
                wide.conv.weight.copy_(basis[..., None, None])

            return self.get_submodule(name).register_forward_pre_hook(hook)

        hooks = [factor(f"layer4.{block}.{name}") for block, name, _ in self.RANKS]
        for name, layer in self.named_modules():
            if isinstance(layer, Conv) and not name[-2:].startswith("."):
                layer.conv.weight.copy_(load(layer, name))
        self(samples)
        for hook in hooks:
            hook.remove()


class Neck(nn.Module):
    """Pools for context, then passes it up to the fine map and the detail back down."""

    def __init__(self):
        super().__init__()
        self.squeeze = Conv(512, 128)
        self.context = Conv(512 + 2 * 128, COARSE)
        self.up = Conv(COARSE + 256, FINE)
        self.fine = nn.Sequential(Block(FINE, FINE, 128), Block(FINE, FINE, 96))
        self.down = Conv(FINE + COARSE, 128)
        self.coarse = Conv(128, COARSE, 3, relu=False)

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        near = F.max_pool2d(self.squeeze(coarse), 5, 1, 2)
        far = F.max_pool2d(F.max_pool2d(near, 5, 1, 2), 5, 1, 2)
        coarse = self.context(torch.cat([coarse, near, far], 1))
        fine = self.fine(self.up(torch.cat([F.interpolate(coarse, scale_factor=2), fine], 1)))
        detail = self.down(torch.cat([F.max_pool2d(fine, 2, 2, 0), coarse], 1))
        return fine, F.relu(self.coarse(detail) + coarse)
