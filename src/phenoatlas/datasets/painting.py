"""Draw one Cell Painting field, and photograph it through a lab's optics."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from phenoatlas.datasets.effects import CHANNELS

# Each is a change from an untreated cell, as a natural logarithm or, for the patterns, a log-odds.
TRAITS = (
    *("number", "size", "nuclear_size", "elongation", "spikes", "lobes"),
    *CHANNELS,
    *("foci", "vesicles", "fragments", "vacuoles", "translocation"),
)
_CELL_TO_CELL = np.array([0, 0.1, 0.1, 0.15, 0.2, 0.2, *[0.12] * len(CHANNELS), *[0.4] * 5])
_TILE = 512
Stains = dict[str, np.ndarray]


@dataclass(frozen=True)
class Optics:
    """A microscope. `gain` is counts for a unit of each stain; `order` numbers the channels' files."""

    gain: np.ndarray
    offset: float
    blur: float
    vignetting: float
    order: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, spread: float) -> "Optics":
        factors = np.exp(spread * rng.uniform(-0.5, 0.5, len(CHANNELS) + 3))
        vignetting = min(0.8, 0.25 * spread * factors[2])
        return cls(6000 * factors[3:], 400 * factors[0], 0.9 * factors[1], vignetting, rng.permutation(len(CHANNELS)))

    def photograph(self, stains: Stains, staining: np.ndarray, rng: np.random.Generator) -> Stains:
        """16-bit pictures with shot and read noise; `staining` is the plate's own factor for each channel."""
        y, x = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in stains["DNA"].shape)
        light = 1 - float(self.vignetting) / 2 * (y[:, None] + x)
        pictures = {}
        for channel, gain in zip(CHANNELS, (self.gain * staining).tolist(), strict=True):
            counts = (
                ndimage.gaussian_filter(stains[channel], self.blur, truncate=3) * gain + float(self.offset)
            ) * light
            counts += np.sqrt(2 * counts + 100) * rng.standard_normal(counts.shape, np.float32)
            pictures[channel] = counts.clip(0, 65535).astype(np.uint16)
        return pictures


@lru_cache(maxsize=16)
def _noise(grain: float) -> np.ndarray:
    """A seamless tile of smooth noise with unit variance."""
    tile = np.random.default_rng(0).standard_normal((_TILE, _TILE), np.float32)
    tile = ndimage.gaussian_filter(tile, grain, mode="wrap")
    return (tile - tile.mean()) / tile.std()


def _places(rng: np.random.Generator, shape: tuple[int, int], spacing: float, share: float) -> np.ndarray:
    """Centres on a shaken hexagonal grid, of which about `share` are taken, in colonies."""
    row, column = np.mgrid[-1 : shape[0] / (0.87 * spacing), -1 : shape[1] / spacing].reshape(2, -1)
    places = spacing * (np.c_[0.87 * row, column + row % 2 / 2] + rng.random(2) + rng.normal(0, 0.12, (len(row), 2)))
    places = places[((places >= 0) & (places < shape)).all(axis=1)]
    waves = np.sin(places @ rng.normal(0, 0.5 / spacing, (2, 4)) + rng.uniform(0, 2 * np.pi, 4)).sum(axis=1)
    count = rng.binomial(len(places), min(1.0, share))
    return places[np.argsort(waves + rng.normal(0, 2, len(places)))[:count]]


def _outlines(
    rng: np.random.Generator, shape: tuple[int, int], places: np.ndarray, cells: Stains, diameter: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pixel's cell, and its distance from the centre in units of that cell's and that nucleus's radius."""
    owner, best = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    body, nucleus = np.ones(shape, np.float32), np.ones(shape, np.float32)
    for i, (y, x) in enumerate(places.tolist()):
        cell = {trait: float(np.exp(values[i])) for trait, values in cells.items()}
        inner = diameter / 2 * cell["nuclear_size"]
        outer, stretch = max(1.2 * diameter * cell["size"], 1.4 * inner), max(1.0, 1.3 * cell["elongation"])
        spikes, lobes = min(0.2, 0.07 * cell["spikes"]), min(0.12, 0.02 * cell["lobes"])
        reach = outer * stretch * (1 + 2 * spikes)
        top, left = max(0, int(y - reach)), max(0, int(x - reach))
        box = np.s_[top : min(shape[0], int(y + reach) + 1), left : min(shape[1], int(x + reach) + 1)]
        dy, dx = (np.arange(s.start, s.stop, dtype=np.float32) - at for s, at in zip(box, (y, x), strict=True))
        turn, *phase = rng.uniform(0, 2 * np.pi, 5).tolist()
        angle = np.arctan2(dy[:, None], dx) + turn
        radius, along = np.sqrt(dy[:, None] ** 2 + dx**2), np.cos(angle) ** 2
        far = radius * np.sqrt(along / stretch**2 + (1 - along) * stretch**2)
        far /= outer * (1 + spikes * (np.cos(3 * angle + phase[0]) + np.cos(5 * angle + phase[1])))
        near = radius * np.sqrt(along / stretch + (1 - along) * stretch)
        near /= inner * (1 + lobes * (np.cos(3 * angle + phase[2]) + np.cos(4 * angle + phase[3])))
        # A nucleus wins over any neighbour's cytoplasm.
        claim = np.where(near < 1, near - 1, far)
        won = claim < best[box]
        for whole, part in ((owner, i + 1), (best, claim), (body, far), (nucleus, near)):
            np.copyto(whole[box], part, where=won)
    return owner, body, nucleus


def paint(
    rng: np.random.Generator, shape: tuple[int, int], traits: np.ndarray, diameter: float, density: float
) -> tuple[Stains, Stains]:
    """The amount of each stain, and the true label images of the nuclei and cells."""
    # Cells that swell make room for themselves.
    spacing = 1.8 * diameter * np.exp(max(0.0, traits[TRAITS.index("nuclear_size")]))
    places = _places(rng, shape, spacing, density * np.exp(traits[TRAITS.index("number")]))
    cells = dict(zip(TRAITS, (traits + rng.normal(0, _CELL_TO_CELL, (len(places), len(TRAITS)))).T, strict=True))
    owner, body, nucleus = _outlines(rng, shape, places, cells, diameter)
    y, x = np.nonzero(owner)
    which, height, near = owner[y, x] - 1, (1 - body[y, x]).clip(0), nucleus[y, x]
    inside = (near < 1).astype(np.float32)
    outside, around = 1 - inside, np.exp(-((near - 1.3) ** 2))

    def noise(grain: float) -> np.ndarray:
        down, across = rng.integers(_TILE, size=2)
        return _noise(grain * diameter)[(y + down) % _TILE, (x + across) % _TILE]

    def pattern(trait: str) -> np.ndarray:
        return (1 / (1 + np.exp(2.5 - cells[trait]))).astype(np.float32)[which]

    def spots(grain: float) -> np.ndarray:
        return (2 * noise(grain) - 2).clip(0, 1)

    nucleoli, moved, broken = inside * spots(0.09), pattern("translocation"), pattern("fragments")
    threads = (1 - 3 * np.abs(noise(0.12))).clip(0)
    amounts = {
        "DNA": 0.015
        + inside * (1 - 0.2 * near**4 - 0.2 * nucleoli + 0.06 * noise(0.04) + pattern("foci") * spots(0.04)),
        "ER": (0.15 + 0.3 * height + 0.5 * around * outside)
        * (1 - 0.4 * inside + 0.12 * noise(0.04))
        * (1 - outside * pattern("vacuoles") * spots(0.08)),
        "RNA": outside * (0.2 + 0.6 * height) * (1 - 0.7 * moved) * (1 + 0.08 * noise(0.04))
        + inside * (0.35 + 0.8 * moved)
        + 0.5 * nucleoli,
        "AGP": 0.3
        + 0.25 * np.exp(-12 * height)
        + 0.06 * noise(0.09)
        + outside * around * (0.2 + 1.5 * pattern("vesicles")) * spots(0.04),
        "Mito": 0.08 + outside * (0.2 + around) * ((1 - broken) * 0.7 * threads + broken * spots(0.04)),
    }
    stains = {channel: np.zeros(shape, np.float32) for channel in CHANNELS}
    for channel, amount in amounts.items():
        stains[channel][y, x] = amount.clip(0) * np.exp(cells[channel], dtype=np.float32)[which]
    return stains, {"Nuclei": np.where(nucleus < 1, owner, 0), "Cells": owner}
