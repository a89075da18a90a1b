"""The corpus's own networks: the fixtures' heads, on bodies of a more realistic size."""

import torch
import torchvision
from torch import nn
from torch.nn import functional

from fixtures.export import Jde, SuperPoint, Yolox


def block(inputs, outputs, stride, activation):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), activation())


class Pyramid(nn.Module):
    """Feature maps at 1/4, 1/8 and 1/16 of the input, each merged into the next finer one."""

    width, levels = 32, 3

    def __init__(self, channels, activation):
        super().__init__()
        self.stem = block(channels, 16, 2, activation)
        self.down = nn.ModuleList(block(inputs, 32, 2, activation) for inputs in (16, 32, 32))
        self.merge = nn.ModuleList(block(64, 32, 1, activation) for _ in range(2))

    def forward(self, x):
        x, maps = self.stem(x), []
        for stage in self.down:
            x = stage(x)
            maps.append(x)
        for level in (1, 0):
            coarse = functional.interpolate(maps[level + 1], scale_factor=2.0)
            maps[level] = self.merge[level](torch.cat([maps[level], coarse], 1))
        return maps


def jde():
    return Jde(Pyramid(3, lambda: nn.LeakyReLU(0.1)), anchors=4, identity=64, smallest=4, spread=40)


def yolox():
    return Yolox(Pyramid(12, nn.SiLU), classes=20, stride=8)


def superpoint():
    stages = [nn.Sequential(block(a, b, 1, nn.ReLU), nn.MaxPool2d(2)) for a, b in ((1, 16), (16, 32), (32, 32))]
    return SuperPoint(nn.Sequential(*stages), 32, 64, [(8, 8), (40, 17), (90, 60)], torchvision.ops.roi_pool)


def colouriser():
    """An autoencoder from grey to two colour channels, on the first half of a ResNet-18."""
    resnet = torchvision.models.resnet18()
    resnet.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    widths = (128, 64), (64, 32), (32, 2)
    decoder = [nn.Sequential(block(a, b, 1, nn.ReLU), nn.Upsample(scale_factor=2)) for a, b in widths]
    return nn.Sequential(*list(resnet.children())[:6], *decoder)
