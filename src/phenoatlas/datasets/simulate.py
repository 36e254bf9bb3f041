"""A simulated screen whose truth is known."""

from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pandas as pd

from phenoatlas.datasets.effects import PLATE_SHAPES, Effects, Layout, SimulatedScreen, numbered
from phenoatlas.datasets.standin import StandIn
from phenoatlas.errors import InputError, check_choice, listing
from phenoatlas.profiles.design import Roles, Selector
from phenoatlas.profiles.table import Profiles


@dataclass(frozen=True, kw_only=True)
class Simulation(Effects):
    """A screen of a regular design."""

    labs: int = 3
    microscopes: int = 2
    batches_per_lab: int = 2
    plates_per_batch: int = 2
    wells: int = 384
    controls: int = 32
    compounds: int = 704
    doses: tuple[float, ...] = ()
    control_layout: Literal["scattered", "edge"] = "scattered"
    # "fixed" repeats each plate map, so a compound's replicates share a position.
    layout: Literal["shuffled", "fixed"] = "shuffled"
    # False gives every batch compounds of its own.
    shared_compounds: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wells not in PLATE_SHAPES:
            raise InputError(f"A plate has 96, 384 or 1536 wells, not {self.wells}.")
        self._at_least_one("labs", "microscopes", "batches_per_lab", "plates_per_batch", "compounds")
        if not 0 <= self.controls < self.wells:
            raise InputError(f"A plate of {self.wells} wells holds 0 to {self.wells - 1} controls.")
        if not all(0 < dose < np.inf for dose in self.doses):
            raise InputError(f"Doses are numbers above 0, not {listing(self.doses)}.")
        check_choice("layout", self.layout, ("shuffled", "fixed"))
        check_choice("control_layout", self.control_layout, ("scattered", "edge"))

    def run(self) -> SimulatedScreen:
        rng = np.random.default_rng(self.seed)
        treatment = self._plate_maps(rng)
        truth, signatures = self._compounds(rng)
        doses = np.array(self.doses or (1.0,))
        compound = np.where(treatment < 0, -1, treatment // len(doses))
        dose = np.where(treatment < 0, 0.0, doses[treatment % len(doses)])
        potency = np.median(doses) * np.exp(rng.normal(0, 0.7, self.compounds))
        response = dose / (dose + potency[compound]) if self.doses else dose
        layout = Layout(
            compound,
            batch=np.arange(len(compound)) // self.plates_per_batch,
            lab=np.arange(self.labs).repeat(self.batches_per_lab),
            microscope=np.arange(self.labs) % self.microscopes,
            microscopes=self.microscopes,
        )
        columns = self._places(layout, truth) | self._outcomes(rng, truth, compound, response)
        metadata = pd.DataFrame(columns | ({"Metadata_Dose": dose.ravel()} if self.doses else {}))
        matrix = self._measure(rng, layout, lambda plate: signatures[compound[plate]] * response[plate, :, None])
        roles = Roles(
            label=("Metadata_Compound", "Metadata_Dose") if self.doses else ("Metadata_Compound",),
            batch="Metadata_Source" if self.labs > 1 else "Metadata_Batch",
            plate=("Metadata_Plate",),
            control=Selector("Metadata_Compound", ("DMSO",)) if self.controls else None,
            dose="Metadata_Dose" if self.doses else None,
            count="Metadata_Count_Cells",
        )
        return SimulatedScreen(Profiles(matrix, self.feature_names, metadata, roles), truth)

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

    def _compounds(self, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
        active = rng.permutation(self.compounds) < round(self.active_share * self.compounds)
        mechanism, strength = self._potencies(rng, active)
        shared = self._directions(rng, self.mechanisms)[mechanism]
        signatures = self._signatures(shared, self._directions(rng, self.compounds), strength)
        names = [f"compound_{i + 1:04d}" for i in range(self.compounds)]
        return pd.DataFrame({"Metadata_Compound": names} | self._truth(rng, active, mechanism, strength)), signatures

    def _places(self, layout: Layout, truth: pd.DataFrame) -> dict[str, np.ndarray]:
        plate = np.arange(len(layout.batch)).repeat(self.wells)
        lab = layout.lab[layout.batch[plate]]
        return {
            "Metadata_Source": numbered("lab", lab),
            "Metadata_Microscope": numbered("microscope", layout.microscope[lab]),
            "Metadata_Batch": numbered("batch", layout.batch[plate]),
            "Metadata_Plate": numbered("plate", plate),
            "Metadata_Well": layout.well_names(),
            "Metadata_Compound": np.append(truth["Metadata_Compound"].to_numpy(object), "DMSO")[
                layout.compound.ravel()
            ],
        }


def simulate(**design: Any) -> SimulatedScreen:
    """Simulate a screen. The options are the fields of `Simulation` or, with `scenario` (1 to 5), of `StandIn`."""
    design = {name: value for name, value in design.items() if value is not None}
    kind, other = (StandIn, Simulation) if "scenario" in design else (Simulation, StandIn)
    known = [field.name for field in fields(kind)]
    for name in design:
        if name not in known and name in (field.name for field in fields(other)):
            why = "a scenario fixes the design" if kind is StandIn else "it needs a scenario"
            raise InputError(f"The option {name} does not apply: {why}.")
        check_choice("option", name, known)
    return kind(**design).run()
