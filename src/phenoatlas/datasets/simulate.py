"""A simulated screen whose truth is known."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import allocate, parallel
from phenoatlas.profiles.design import Roles, Selector
from phenoatlas.profiles.table import Profiles
from phenoatlas.profiles.wells import well_name

PLATE_SHAPES = {96: (8, 12), 384: (16, 24), 1536: (32, 48)}
COMPARTMENTS, CHANNELS = ("Cells", "Cytoplasm", "Nuclei"), ("DNA", "ER", "RNA", "AGP", "Mito")


@dataclass(frozen=True)
class SimulatedScreen:
    """Raw profiles, and a row a compound with `Metadata_Compound`, `active`, `mechanism`, `strength` and `toxic`."""

    profiles: Profiles
    truth: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """The design of a screen. Effect sizes are root-mean-square shifts, in units of a control well's noise."""

    labs: int = 3
    microscopes: int = 2
    batches_per_lab: int = 2
    plates_per_batch: int = 2
    wells: int = 384
    controls: int = 32
    compounds: int = 704
    features: int = 200
    doses: tuple[float, ...] = ()
    control_layout: Literal["scattered", "edge"] = "scattered"
    # "fixed" repeats each plate map, so a compound's replicates share a position.
    layout: Literal["shuffled", "fixed"] = "shuffled"
    # False gives every batch compounds of its own.
    shared_compounds: bool = True
    active_share: float = 0.3
    toxic_share: float = 0.1
    mechanisms: int = 12
    effect: float = 0.8
    batch_effect: float = 1.0
    nonlinear_effect: float = 0.3
    plate_effect: float = 0.3
    position_effect: float = 0.3
    correlation: float = 0.5
    # Degrees of freedom of the Student-t noise: lower gives heavier tails.
    tails: float = 5.0
    redundant_share: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.wells not in PLATE_SHAPES:
            raise InputError(f"A plate has 96, 384 or 1536 wells, not {self.wells}.")
        for name in (
            "labs",
            "microscopes",
            "batches_per_lab",
            "plates_per_batch",
            "compounds",
            "features",
            "mechanisms",
        ):
            if getattr(self, name) < 1:
                raise InputError(f"A simulation needs {name} of 1 or more.")
        if not 0 <= self.controls < self.wells:
            raise InputError(f"A plate of {self.wells} wells holds 0 to {self.wells - 1} controls.")

    def run(self) -> SimulatedScreen:
        rng = np.random.default_rng(self.seed)
        treatment = self._plate_maps(rng)
        truth, signatures = self._compounds(rng)
        doses = np.array(self.doses or (1.0,))
        compound = np.where(treatment < 0, -1, treatment // len(doses))
        dose = np.where(treatment < 0, 0.0, doses[treatment % len(doses)])
        potency = np.median(doses) * np.exp(rng.normal(0, 0.7, self.compounds))
        response = dose / (dose + potency[compound]) if self.doses else dose
        survival = 1 - 0.8 * response * truth["toxic"].to_numpy()[compound]
        cells = rng.poisson(1200 * survival * np.exp(rng.normal(0, 0.1, survival.shape)))
        matrix = self._measure(rng, signatures, compound, response)
        metadata = self._metadata(truth, compound.ravel(), dose.ravel(), cells.ravel())
        names = tuple(f"{COMPARTMENTS[i % 3]}_Simulated_{i}_{CHANNELS[i % 5]}" for i in range(self.features))
        roles = Roles(
            label=("Metadata_Compound", "Metadata_Dose") if self.doses else ("Metadata_Compound",),
            batch="Metadata_Source" if self.labs > 1 else "Metadata_Batch",
            plate=("Metadata_Plate",),
            control=Selector("Metadata_Compound", ("DMSO",)) if self.controls else None,
            dose="Metadata_Dose" if self.doses else None,
            count="Metadata_Count_Cells",
        )
        return SimulatedScreen(Profiles(matrix, names, metadata, roles), truth)

    def _plate_maps(self, rng: np.random.Generator) -> np.ndarray:
        """The treatment in each well of each plate; -1 is a control."""
        batches, columns = self.labs * self.batches_per_lab, PLATE_SHAPES[self.wells][1]
        column = np.arange(self.wells) % columns
        from_edge = np.minimum(column, columns - 1 - column)
        order = np.argsort(from_edge, kind="stable") if self.control_layout == "edge" else rng.permutation(self.wells)
        free = np.sort(order[self.controls :])
        treatments = np.arange(self.compounds * max(1, len(self.doses)))
        libraries = [treatments] if self.shared_compounds else np.array_split(treatments, batches)
        if not len(libraries[-1]):
            raise InputError(f"{batches} batches with compounds of their own need at least {batches} compounds.")
        maps = np.full((batches * self.plates_per_batch, self.wells), -1)
        for library, plates in zip(libraries, np.split(maps, len(libraries)), strict=True):
            plates[:, free] = np.resize(rng.permutation(library), (len(plates), len(free)))
        if self.layout == "shuffled":
            maps[:, free] = rng.permuted(maps[:, free], axis=1)
        return maps

    def _directions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.standard_normal((count, self.features), np.float32)

    def _compounds(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        active = rng.permutation(self.compounds) < round(self.active_share * self.compounds)
        mechanism = rng.integers(self.mechanisms, size=self.compounds)
        strength = active * self.effect * np.exp(rng.normal(0, 0.5, self.compounds))
        signatures = 0.8 * self._directions(rng, self.mechanisms)[mechanism] + 0.6 * self._directions(
            rng, self.compounds
        )
        truth = pd.DataFrame(
            {
                "Metadata_Compound": [f"compound_{i + 1:04d}" for i in range(self.compounds)],
                "active": active,
                "mechanism": np.where(active, [f"mechanism_{i + 1:02d}" for i in mechanism], None),  # type: ignore[call-overload]
                "strength": strength,
                "toxic": active & (rng.random(self.compounds) < self.toxic_share),
            }
        )
        return truth, signatures * strength[:, None].astype(np.float32)

    def _measure(
        self, rng: np.random.Generator, signatures: np.ndarray, compound: np.ndarray, response: np.ndarray
    ) -> np.ndarray:
        plates, batches = len(compound), self.labs * self.batches_per_lab
        factors = self._directions(rng, 20) / np.sqrt(np.arange(1, 21, dtype=np.float32))[:, None]
        factors /= np.linalg.norm(factors, axis=0)
        shape = PLATE_SHAPES[self.wells]
        row, column = (np.linspace(-1, 1, size)[index] for size, index in zip(shape, np.indices(shape), strict=True))
        surfaces = np.stack([row, column, np.maximum(row**2, column**2), rng.standard_normal(shape)]).reshape(4, -1).T
        surfaces = (surfaces - surfaces.mean(0)) / surfaces.std(0) / 2
        position = (self.position_effect * surfaces @ self._directions(rng, 4)).astype(np.float32)
        lab = np.arange(batches) // self.batches_per_lab

        def by_batch() -> np.ndarray:
            microscope = self._directions(rng, self.microscopes)[lab % self.microscopes]
            return 0.6 * microscope + 0.7 * self._directions(rng, self.labs)[lab] + 0.4 * self._directions(rng, batches)

        shift, gain = self.batch_effect * by_batch(), np.exp(0.2 * self.batch_effect * by_batch())
        bend = np.tanh(self.nonlinear_effect * by_batch())
        copies = int(self.redundant_share * self.features)
        unit = np.exp(self._directions(rng, 1))
        level = unit * rng.uniform(5, 20, self.features).astype(np.float32)
        matrix = allocate(plates * self.wells, self.features)

        def measure(plate: int) -> None:
            rng, batch = np.random.default_rng([self.seed, plate]), plate // self.plates_per_batch

            def noise(width: int) -> np.ndarray:
                return (rng.standard_t(self.tails, (self.wells, width)) * (1 - 2 / self.tails) ** 0.5).astype(
                    np.float32
                )

            values = self.correlation**0.5 * noise(20) @ factors + (1 - self.correlation) ** 0.5 * noise(self.features)
            values += signatures[compound[plate]] * response[plate, :, None] + position
            values += 2 * bend[batch] * np.tanh(values / 2) ** 2
            values = values * gain[batch] + shift[batch] + self.plate_effect * self._directions(rng, 1)
            values[:, self.features - copies :] = values[:, :copies] + 0.1 * noise(copies)
            matrix[plate * self.wells : (plate + 1) * self.wells] = values * unit + level

        parallel(measure, range(plates))
        return matrix

    def _metadata(self, truth: pd.DataFrame, compound: np.ndarray, dose: np.ndarray, cells: np.ndarray) -> pd.DataFrame:
        plate, well = np.divmod(np.arange(len(compound)), self.wells)
        batch = plate // self.plates_per_batch
        lab = batch // self.batches_per_lab

        def named(stem: str, codes: np.ndarray) -> np.ndarray:
            return np.array([f"{stem}_{i + 1:0{len(str(codes.max() + 1))}d}" for i in range(codes.max() + 1)], object)[
                codes
            ]

        wells = np.array([well_name(*place) for place in np.ndindex(PLATE_SHAPES[self.wells])], object)
        columns = {
            "Metadata_Source": named("lab", lab),
            "Metadata_Microscope": named("microscope", lab % self.microscopes),
            "Metadata_Batch": named("batch", batch),
            "Metadata_Plate": named("plate", plate),
            "Metadata_Well": wells[well],
            "Metadata_Compound": np.append(truth["Metadata_Compound"].to_numpy(object), "DMSO")[compound],
            "Metadata_MoA": np.append(truth["mechanism"].to_numpy(object), [None])[compound],
            "Metadata_Count_Cells": cells,
        }
        return pd.DataFrame(columns | ({"Metadata_Dose": dose} if self.doses else {}))


def simulate(**design: object) -> SimulatedScreen:
    """Simulate a screen; the options are the fields of `Simulation`."""
    return Simulation(**design).run()  # type: ignore[arg-type]
