"""A simulated screen of five-channel images whose truth is known."""

import math
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from phenoatlas.datasets.effects import CHANNELS, PLATE_SHAPES
from phenoatlas.datasets.molecules import CORES, TAILS, molecules
from phenoatlas.datasets.painting import TRAITS, Optics, paint
from phenoatlas.datasets.scenarios import PERT_TYPE, SOURCE
from phenoatlas.errors import InputError, check_choice, check_installed, listing
from phenoatlas.images.fields import SITE
from phenoatlas.profiles.blocks import parallel, slices
from phenoatlas.profiles.names import PLATE, WELL
from phenoatlas.profiles.wells import well_name
from phenoatlas.progress import track

# What a saturating dose does to the traits.
MECHANISMS: dict[str, dict[str, float]] = {
    "tubulin": dict(number=-0.6, size=-0.4, elongation=-0.3, lobes=1.5, DNA=0.4, AGP=0.4),
    "pi3k": dict(translocation=5, size=-0.15),
    "hdac": dict(number=-0.3, elongation=0.45, nuclear_size=0.1, DNA=-0.3, RNA=-0.4),
    "mitochondria": dict(fragments=5, Mito=0.5, ER=-0.2),
    "dna_damage": dict(number=-0.4, size=0.35, nuclear_size=0.35, foci=4),
    "lysosome": dict(vesicles=4.5, AGP=0.2, vacuoles=1.5),
    "proteasome": dict(number=-1.0, vacuoles=5, ER=0.5, nuclear_size=-0.2),
    "rock": dict(spikes=1.1, size=0.15, AGP=-0.5, nuclear_size=-0.1),
}
POSITIVE = dict(name="LY294002", smiles="O=c1cc(N2CCOCC2)oc2c(-c3ccccc3)cccc12", mechanism="pi3k")
COMPOUND, DOSE = "Metadata_Compound", "Metadata_Dose"
_WELL_TO_WELL = 0.03
_LARGEST_SIDE = 8192


@dataclass(frozen=True)
class SimulatedImages:
    """Where `load_data.csv` is, and the truth.

    `truth` has a row a compound: its label, SMILES, `active`, `mechanism`, `ec50` and what a saturating dose does to
    each trait. `fields` has the rows of `load_data.csv`: their metadata, the `response` from 0 to 1, and the `cells`.
    """

    load_data: Path
    truth: pd.DataFrame
    fields: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class ImageSimulation:
    """In each lab, a replicate is every compound at every dose, shuffled onto as many plates as that takes."""

    labs: int = 1
    replicates: int = 2
    compounds: int = 12
    doses: tuple[float, ...] = ()
    controls: int = 8
    positives: int = 2
    sites: int = 1
    size: int | tuple[int, int] = 256
    nucleus_diameter: float = 16
    density: float = 0.6
    effect: float = 1
    optics: float = 1
    # Compounds and labs are the same in every simulation, so these give ones that another has not seen.
    first_compound: int = 0
    first_lab: int = 0
    masks: bool = False
    compression: Literal["none", "lzw"] = "none"
    seed: int = 0

    def __post_init__(self) -> None:
        limits: dict[str, tuple[float, float]] = dict.fromkeys(("labs", "replicates", "sites"), (1, np.inf))
        limits |= dict.fromkeys(("compounds", "controls", "positives", "first_lab", "seed"), (0, np.inf))
        for name in [*limits, "first_compound"]:
            if not isinstance(getattr(self, name), Integral):
                raise InputError(f"The option {name} is a whole number, not {getattr(self, name)!r}.")
        limits |= dict(nucleus_diameter=(6, 200), density=(0, 1), effect=(0, 3), optics=(0, 3))
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                allowed = f"{low} or more" if high == np.inf else f"from {low} to {high}"
                raise InputError(f"The option {name} is {allowed}, not {getattr(self, name)}.")
        if np.size(self.size) not in (1, 2) or not all(side in range(16, _LARGEST_SIDE + 1) for side in self.shape):
            raise InputError(f"A field's two sides are 16 to {_LARGEST_SIDE:,} pixels, not {self.size}.")
        if self.controls + self.positives >= 384 or not self.controls + self.positives + self.compounds:
            raise InputError("A plate needs at least one well, and holds at most 383 controls.")
        if not all(0 < dose < np.inf for dose in self.doses):
            raise InputError(f"Doses are numbers above 0, not {listing(self.doses)}.")
        check_choice("compression", self.compression, ("none", "lzw"))

    @property
    def shape(self) -> tuple[int, int]:
        height, width = np.broadcast_to(self.size, 2).tolist()
        return int(height), int(width)

    def compound_table(self) -> pd.DataFrame:
        """The library's compounds, then the positive control and DMSO."""
        library = molecules(self.first_compound, self.compounds)
        table = pd.DataFrame([*library.to_dict("records"), POSITIVE, dict(name="DMSO", smiles="CS(C)=O", mechanism="")])
        traits = np.array([[MECHANISMS.get(name, {}).get(t, 0.0) for t in TRAITS] for name in table["mechanism"]])
        # The core and the tail each give an active compound small side effects.
        sides = np.random.default_rng(0).normal(0, 0.05, (len(CORES) + len(TAILS), len(TRAITS)))
        traits[:-2] += sides[library["core"].to_numpy(int)] + sides[len(CORES) + library["tail"].to_numpy(int)]
        active = (table["mechanism"] != "").to_numpy() & (self.effect > 0)
        ec50 = np.append(10 ** (-0.5 * library["lipophilicity"].to_numpy(float)), [0, 0])
        truth = {COMPOUND: table["name"], "Metadata_SMILES": table["smiles"], "active": active}
        truth |= dict(mechanism=table["mechanism"].where(active, ""), ec50=np.where(active, ec50, np.nan))
        return pd.DataFrame(truth | dict(zip(TRAITS, self.effect * traits.T * active, strict=True)))

    def plate_maps(self, rng: np.random.Generator) -> pd.DataFrame:
        """A row a well that is in use; `compound` is a row of `compound_table`."""
        doses = self.doses or (10.0,)
        treated = [(compound, dose, "trt") for compound in range(self.compounds) for dose in doses]
        controls = [(self.compounds, max(doses), "poscon")] * self.positives
        controls += [(self.compounds + 1, 0.0, "negcon")] * self.controls
        wells = 96 if len(treated) + len(controls) <= 96 else 384
        plates, rows = max(1, math.ceil(len(treated) / (wells - len(controls)))), []
        for lab in range(self.first_lab, self.first_lab + self.labs):
            orders = [rng.permutation(len(treated)) for _ in range(self.replicates)]
            for plate, part in enumerate(part for order in orders for part in np.array_split(order, plates)):
                contents = [*controls, *(treated[i] for i in part)]
                for place, content in sorted(zip(rng.permutation(wells), contents, strict=False)):
                    well = well_name(*divmod(place, PLATE_SHAPES[wells][1]))
                    rows.append((lab, f"lab_{lab + 1}", f"plate_{lab + 1}_{plate + 1}", well, *content))
        return pd.DataFrame(rows, columns=["lab", SOURCE, PLATE, WELL, "compound", DOSE, PERT_TYPE])

    def write(self, out: Path) -> SimulatedImages:
        import tifffile

        truth, rng = self.compound_table(), np.random.default_rng([self.seed, self.first_lab, self.first_compound])
        wells = self.plate_maps(rng)
        given = truth.iloc[wells["compound"]].reset_index(drop=True)
        wells[[COMPOUND, "Metadata_SMILES"]] = given[[COMPOUND, "Metadata_SMILES"]]
        wells["response"] = (wells[DOSE] / (wells[DOSE] + given["ec50"])).fillna(0)
        traits = given[list(TRAITS)].to_numpy() * wells[["response"]].to_numpy()
        traits += rng.normal(0, _WELL_TO_WELL, traits.shape)
        optics = {lab: Optics.draw(np.random.default_rng([lab, 1]), self.optics) for lab in wells["lab"].unique()}
        staining = {plate: np.exp(rng.normal(0, 0.1 * self.optics, len(CHANNELS))) for plate in wells[PLATE].unique()}
        table = wells.reset_index(names="row").merge(pd.DataFrame({SITE: np.arange(self.sites) + 1}), how="cross")
        for plate in staining:
            (out / plate).mkdir(parents=True)

        def field(job: tuple[dict, np.random.Generator]) -> dict[str, object]:
            row, rng = job
            stains, masks = paint(rng, self.shape, traits[row["row"]], self.nucleus_diameter, self.density)
            scope, stem = optics[row["lab"]], f"{row[WELL]}_s{row[SITE]}"
            pictures = scope.photograph(stains, staining[row[PLATE]], rng)
            files = [("", f"Orig{c}", f"w{n + 1}", pictures[c]) for c, n in zip(CHANNELS, scope.order, strict=True)]
            files += [("Objects", name, name.lower(), labels) for name, labels in masks.items() if self.masks]
            entry: dict[str, object] = {"cells": np.count_nonzero(np.bincount(masks["Nuclei"].ravel())[1:])}
            for kind, name, suffix, picture in files:
                entry |= {f"{kind}FileName_{name}": f"{stem}_{suffix}.tif", f"{kind}PathName_{name}": row[PLATE]}
                tifffile.imwrite(out / row[PLATE] / f"{stem}_{suffix}.tif", picture, compression=self.compression)
            return entry

        jobs = list(zip(table.to_dict("records"), rng.spawn(len(table)), strict=True))
        parts = track(slices(len(jobs), 1, 32), "Simulating fields")
        written = pd.DataFrame([entry for part in parts for entry in parallel(field, jobs[part])])
        labels = [SOURCE, PLATE, WELL, SITE, COMPOUND, DOSE, PERT_TYPE, "Metadata_SMILES"]
        metadata = table[[column for column in labels if column != DOSE or self.doses]]
        metadata.join(written.drop(columns="cells")).to_csv(out / "load_data.csv", index=False)
        known = metadata.assign(response=table["response"], cells=written["cells"])
        return SimulatedImages(out / "load_data.csv", truth[truth[COMPOUND].isin(wells[COMPOUND])], known)


def simulate_images(out: str | Path, **design: Any) -> SimulatedImages:
    """Write TIFFs and `load_data.csv` to a new or empty folder. The options are the fields of `ImageSimulation`."""
    check_installed("Simulating images", "images", ["tifffile", "imagecodecs"])
    design = {name: value for name, value in design.items() if value is not None}
    for name in design:
        check_choice("option", name, [field.name for field in fields(ImageSimulation)])
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} already exists. Simulated images need a new or empty folder.")
    return ImageSimulation(**design).write(out)
