"""A small transformer encoder, with one step to a line."""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LAYERS, TOKENS = 128, 4, 3, 144


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        joined = self.qkv(x)
        q, k, v = joined.view(1, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2) / (WIDTH // HEADS) ** 0.5
        p = scores.softmax(-1)
        mixed = p @ v
        return self.out(mixed.transpose(1, 2).reshape(1, TOKENS, WIDTH))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x):
        return self.wide(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.ff = Attention(), FeedForward()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x):
        h = self.norm1(x)
        x = x + self.attn(h)
        h = self.norm2(x)
        return x + self.ff(h)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        logits = self.head(x)
        return functional.relu(logits)


def example():
    return torch.randn(1, TOKENS, WIDTH)
