"""Plain vision transformers on an x86 CPU without bfloat16, straight from their weights and without PyTorch."""

from collections.abc import Mapping

import numpy as np

from phenoatlas.encoders import attention
from phenoatlas.encoders.attention import ADD, GELU, HEAD, PLAIN
from phenoatlas.encoders.convolution import ROWS, aligned


class _Linear:
    """Absorbs the gain and bias of the normalisation before it, if there is one."""

    def __init__(self, weights: Mapping[str, np.ndarray], name: str, norm: str | None, mode: int) -> None:
        matrix, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if norm:
            matrix, bias = matrix * weights[f"{norm}.weight"], bias + matrix @ weights[f"{norm}.bias"]
        if name.endswith("qkv"):
            factors = np.repeat(np.array([HEAD**-0.5, 1, 1], np.float32), len(bias) // 3)
            matrix, bias = matrix * factors[:, None], bias * factors
        self.weights, self.scales = attention.pack(matrix)
        self.bias, self.mode = np.array(bias, np.float32), mode
        self.depth, self.standardise = matrix.shape[1], norm is not None

    def __call__(self, x: np.ndarray, rows: int, out: np.ndarray, spare: tuple[np.ndarray, np.ndarray]) -> None:
        attention.quantise(x, rows, self.depth, self.standardise, *spare)
        attention.linear(*spare, rows, self.weights, self.scales, self.bias, self.mode, out)


class ViT:
    """Maps (image, channel, y, x) to the class token. Any number of threads may call it."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        patches = weights["patch_embed.proj.weight"]
        self.width, self.patch, self.projection = len(patches), patches.shape[2], patches.reshape(len(patches), -1).T
        self.start = weights["pos_embed"][0] + weights["patch_embed.proj.bias"]
        self.start[0] = weights["pos_embed"][0, 0] + weights["cls_token"][0, 0]
        self.gain, self.bias = weights["norm.weight"], weights["norm.bias"]
        depth = sum(name.endswith("attn.qkv.weight") for name in weights)
        self.blocks = [
            (
                _Linear(weights, f"{block}.attn.qkv", f"{block}.norm1", PLAIN),
                _Linear(weights, f"{block}.attn.proj", None, ADD),
                _Linear(weights, f"{block}.mlp.fc1", f"{block}.norm2", GELU),
                _Linear(weights, f"{block}.mlp.fc2", None, ADD),
            )
            for block in (f"blocks.{number}" for number in range(depth))
        ]

    def __call__(self, images: np.ndarray) -> np.ndarray:
        tokens, width, across = len(self.start), self.width, images.shape[2] // self.patch
        padded = -(-tokens // ROWS) * ROWS
        x, mixed, wide = aligned(padded * width), aligned(padded * width), aligned(4 * padded * width)
        spare = aligned(2 * padded * width).view(np.int16), aligned(padded)
        table, found = x.reshape(padded, width), np.empty((len(images), width), np.float32)
        for number, image in enumerate(images):
            patches = image.reshape(-1, across, self.patch, across, self.patch).transpose(1, 3, 0, 2, 4)
            table[:tokens], table[tokens:] = self.start, 0
            table[1:tokens] += patches.reshape(tokens - 1, -1) @ self.projection
            for block in self.blocks:
                qkv, project, expand, contract = block
                # Only the class token is read from the last block.
                rows = ROWS if block is self.blocks[-1] else padded
                qkv(x, padded, wide, spare)
                attention.attend(wide, tokens, rows, width, mixed)
                project(mixed, rows, x, spare)
                expand(x, rows, wide, spare)
                contract(wide, rows, x, spare)
            found[number] = table[0]
        found -= found.mean(1, keepdims=True)
        return found / np.sqrt(found.var(1, keepdims=True) + 1e-6) * self.gain + self.bias
