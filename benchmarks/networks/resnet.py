"""ResNet-18, with one step to a line."""

import torch
from torch import nn
from torch.nn import functional

SIDE = 112


class Block(nn.Module):
    def __init__(self, given, made, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(given, made, 3, stride, 1, bias=False), nn.BatchNorm2d(made)
        self.conv2, self.bn2 = nn.Conv2d(made, made, 3, 1, 1, bias=False), nn.BatchNorm2d(made)
        shortcut = nn.Conv2d(given, made, 1, stride, bias=False), nn.BatchNorm2d(made)
        self.downsample = nn.Sequential(*shortcut if stride > 1 else ())

    def forward(self, x):
        h = self.bn1(self.conv1(x))
        h = functional.relu(h)
        h = self.bn2(self.conv2(h))
        h = h + self.downsample(x)
        return functional.relu(h)


def stage(given, made, stride):
    return nn.Sequential(Block(given, made, stride), Block(made, made, 1))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = stage(64, 64, 1)
        self.layer2 = stage(64, 128, 2)
        self.layer3 = stage(128, 256, 2)
        self.layer4 = stage(256, 512, 2)
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = self.bn1(self.conv1(x))
        x = functional.relu(x)
        x = functional.max_pool2d(x, 3, 2, 1)
        x = self.layer2(self.layer1(x))
        x = self.layer4(self.layer3(x))
        return self.fc(x.mean((2, 3)))


def example():
    return torch.randn(1, 3, SIDE, SIDE)
