"""What a simulation plants: compounds' effects, technical effects and noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import allocate, parallel, slices
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.wells import well_name
from phenoatlas.progress import track

PLATE_SHAPES = {96: (8, 12), 384: (16, 24), 1536: (32, 48)}
COMPARTMENTS, CHANNELS = ("Cells", "Cytoplasm", "Nuclei"), ("DNA", "ER", "RNA", "AGP", "Mito")


@dataclass(frozen=True)
class SimulatedScreen:
    """Raw profiles, and a row a compound with its label column, `active`, `mechanism`, `strength` and `toxic`."""

    profiles: Profiles
    truth: pd.DataFrame


@dataclass(frozen=True)
class Layout:
    """Who measured what, as codes from 0."""

    compound: np.ndarray  # Plates by wells; -1 is a negative control.
    batch: np.ndarray  # Of each plate.
    lab: np.ndarray  # Of each batch.
    microscope: np.ndarray  # Of each lab.
    microscopes: int

    def well_names(self) -> np.ndarray:
        plates, wells = self.compound.shape
        return np.tile(np.array([well_name(*place) for place in np.ndindex(PLATE_SHAPES[wells])], object), plates)


def numbered(stem: str, codes: np.ndarray) -> np.ndarray:
    count = codes.max() + 1
    return np.array([f"{stem}_{i + 1:0{len(str(count))}d}" for i in range(count)], object)[codes]


@dataclass(frozen=True, kw_only=True)
class Effects:
    """Effect sizes are root-mean-square shifts, in units of a control well's noise."""

    features: int = 200
    active_share: float = 0.3
    toxic_share: float = 0.1
    mechanisms: int = 12
    effect: float = 0.8
    batch_effect: float = 1.0
    # How much of each technical effect follows the microscope, the lab and the batch.
    batch_weights: tuple[float, float, float] = (0.6, 0.7, 0.4)
    nonlinear_effect: float = 0.3
    # The angle, in radians, by which features leak into their neighbours. No per-feature normalisation undoes it.
    crosstalk: float = 0.0
    plate_effect: float = 0.3
    position_effect: float = 0.3
    correlation: float = 0.5
    # Degrees of freedom of the Student-t noise: lower gives heavier tails.
    tails: float = 5.0
    redundant_share: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        self._at_least_one("features", "mechanisms")
        for name in (field.name for field in fields(Effects) if field.type is float or field.name == "seed"):
            value, is_share = getattr(self, name), name.endswith("_share") or name == "correlation"
            if not (math.isfinite(value) and 0 <= value <= (1 if is_share else math.inf)):
                raise InputError(f"A simulation needs {name} of {'0 to 1' if is_share else '0 or more'}, not {value}.")
        if self.tails <= 2:
            raise InputError("A simulation needs tails above 2, or its noise has no variance.")

    def _at_least_one(self, *names: str) -> None:
        for name in names:
            if getattr(self, name) < 1:
                raise InputError(f"A simulation needs {name} of 1 or more.")

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(f"{COMPARTMENTS[i % 3]}_Simulated_{i}_{CHANNELS[i % 5]}" for i in range(self.features))

    def _directions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, self.features), np.float32)

    def _potencies(self, rng: np.random.Generator, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each compound's mechanism and strength."""
        mechanism = rng.integers(self.mechanisms, size=len(active))
        return mechanism, active * self.effect * np.exp(rng.normal(0, 0.5, len(active)))

    @staticmethod
    def _signatures(of_mechanism: np.ndarray, own: np.ndarray, strength: np.ndarray) -> np.ndarray:
        return (0.8 * of_mechanism + 0.6 * own) * strength[:, None].astype(np.float32)

    def _truth(
        self, rng: np.random.Generator, active: np.ndarray, mechanism: np.ndarray, strength: np.ndarray
    ) -> dict[str, np.ndarray]:
        return {
            "active": active,
            "mechanism": np.where(active, [f"mechanism_{i + 1:02d}" for i in mechanism], None),  # type: ignore[call-overload]
            "strength": strength,
            "toxic": active & (rng.random(len(active)) < self.toxic_share),
        }

    @staticmethod
    def _outcomes(
        rng: np.random.Generator, truth: pd.DataFrame, compound: np.ndarray, response: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The metadata that follow from each well's compound."""
        survival = 1 - 0.8 * response * truth["toxic"].to_numpy()[compound]
        return {
            "Metadata_MoA": np.append(truth["mechanism"].to_numpy(object), [None])[compound.ravel()],
            "Metadata_Count_Cells": rng.poisson(1200 * survival * np.exp(rng.normal(0, 0.1, survival.shape))).ravel(),
        }

    def _measure(self, rng: np.random.Generator, layout: Layout, biology: Callable[[int], np.ndarray]) -> np.ndarray:
        """Raw profiles, a plate at a time; `biology` gives what a plate's compounds do to its wells."""
        plates, wells = layout.compound.shape
        factors = self._directions(rng, 20) / np.sqrt(np.arange(1, 21, dtype=np.float32))[:, None]
        factors /= np.linalg.norm(factors, axis=0)
        shape = PLATE_SHAPES[wells]
        row, column = (np.linspace(-1, 1, size)[index] for size, index in zip(shape, np.indices(shape), strict=True))
        surfaces = np.stack([row, column, np.maximum(row**2, column**2), rng.standard_normal(shape)]).reshape(4, -1).T
        surfaces = (surfaces - surfaces.mean(0)) / surfaces.std(0) / 2
        position = (self.position_effect * surfaces @ self._directions(rng, 4)).astype(np.float32)

        def by_batch() -> np.ndarray:
            microscope = self._directions(rng, layout.microscopes)[layout.microscope[layout.lab]]
            lab = self._directions(rng, len(layout.microscope))[layout.lab]
            first, second, third = self.batch_weights
            return first * microscope + second * lab + third * self._directions(rng, len(layout.lab))

        shift, gain = self.batch_effect * by_batch(), np.exp(0.2 * self.batch_effect * by_batch())
        bend = np.tanh(self.nonlinear_effect * by_batch())
        copies = int(self.redundant_share * self.features)
        unit = np.exp(self._directions(rng, 1))
        level = unit * rng.uniform(5, 20, self.features).astype(np.float32)
        angle = self.crosstalk * by_batch()
        matrix = allocate(plates * wells, self.features)

        def measure(plate: int) -> None:
            rng, batch = np.random.default_rng([self.seed, plate]), layout.batch[plate]

            def noise(width: int) -> np.ndarray:
                return (rng.standard_t(self.tails, (wells, width)) * (1 - 2 / self.tails) ** 0.5).astype(np.float32)

            values = self.correlation**0.5 * noise(20) @ factors + (1 - self.correlation) ** 0.5 * noise(self.features)
            values += biology(plate) + position
            if self.crosstalk:
                values = values * np.cos(angle[batch]) + np.roll(values, 1, axis=1) * np.sin(angle[batch])
            values += 2 * bend[batch] * np.tanh(values / 2) ** 2
            values = values * gain[batch] + shift[batch] + self.plate_effect * self._directions(rng, 1)
            values[:, self.features - copies :] = values[:, :copies] + 0.1 * noise(copies)
            matrix[plate * wells : (plate + 1) * wells] = values * unit + level

        for run in track(slices(plates, 1, 16), "Simulating plates"):
            parallel(measure, range(plates)[run])
        return matrix
