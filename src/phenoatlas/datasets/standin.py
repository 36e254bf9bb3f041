"""A simulated stand-in for one of the five JUMP scenarios."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from phenoatlas.datasets import scenarios as jump
from phenoatlas.datasets.effects import PLATE_SHAPES, Effects, Layout, SimulatedScreen, numbered
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import Roles, Selector
from phenoatlas.profiles.names import BATCH, CELL_COUNT, PLATE, WELL
from phenoatlas.profiles.table import Profiles

WELLS, TREATED, TARGET2_COMPOUNDS, POSITIVES = 384, 320, 306, len(jump.POSITIVE_CONTROLS)
# The preprint scores only compounds with five replicates, so every scale has that many TARGET2 plates.
FEWEST_TARGET2_PLATES = 5
FEWEST_FEATURES = 100
LARGEST_SCALE = 10


@dataclass(frozen=True, kw_only=True)
class StandIn(Effects):
    """`scale` multiplies the plates, the compound library and, unless they are given, the features."""

    scenario: int
    # By default 1, the paper's size, but 0.1 for the two scenarios with COMPOUND plates.
    scale: float | None = None
    features: int = None  # type: ignore[assignment]
    # The paper finds the microscope to be the strongest confounder.
    batch_weights: tuple[float, float, float] = (0.75, 0.55, 0.35)
    crosstalk: float = 0.6

    def __post_init__(self) -> None:
        if not 0 < self._scale <= LARGEST_SCALE:
            raise InputError(f"The scale is above 0 and at most {LARGEST_SCALE}, not {self.scale}; 1 is full size.")
        if self.features is None:
            object.__setattr__(self, "features", max(FEWEST_FEATURES, round(jump.FEATURES * min(1, self._scale))))
        super().__post_init__()

    @property
    def _design(self) -> jump.Scenario:
        return jump.find_scenario(self.scenario)

    @property
    def _scale(self) -> float:
        default = 0.1 if jump.COMPOUND in self._design.plate_types else 1
        return default if self.scale is None else self.scale

    @cached_property
    def plates(self) -> pd.DataFrame:
        """A row a plate, with its source, microscope, batch and type."""
        rows, sources = [], self._design.sources
        for lab, source in enumerate(sources):
            for kind in self._design.plate_types:
                fewest = math.ceil(FEWEST_TARGET2_PLATES / len(sources)) if kind == jump.TARGET2 else 1
                plates, batches = source.plates[kind]
                plates = max(fewest, round(plates * self._scale))
                rows += [(lab, plate * min(batches, plates) // plates, kind) for plate in range(plates)]
        labs, batches_in_lab, kinds = map(np.array, zip(*sorted(rows), strict=True))
        return pd.DataFrame(
            {
                jump.SOURCE: [sources[lab].name for lab in labs],
                jump.MICROSCOPE: [sources[lab].microscope for lab in labs],
                BATCH: numbered("batch", pd.factorize(labs * len(rows) + batches_in_lab)[0]),
                PLATE: numbered("plate", np.arange(len(rows))),
                jump.PLATE_TYPE: kinds.astype(object),
            }
        )

    def layout(self, rng: np.random.Generator) -> Layout:
        """Compounds are numbered: the positive controls, the rest of TARGET2, then the library."""
        batch, lab = pd.factorize(self.plates[BATCH])[0], pd.factorize(self.plates[jump.SOURCE])[0]
        microscope, microscopes = pd.factorize(pd.Series([source.microscope for source in self._design.sources]))
        # Every TARGET2 plate has one map, with 64 DMSO wells and a few compounds twice.
        target2 = np.append(np.arange(TREATED) % TARGET2_COMPOUNDS, np.full(WELLS - TREATED, -1))
        compound = np.tile(rng.permutation(target2), (len(batch), 1))
        production = (self.plates[jump.PLATE_TYPE] == jump.COMPOUND).to_numpy()
        if production.any():
            compound[production] = self._compound_plates(rng, np.bincount(lab[production]))
        return Layout(compound, batch, lab[np.unique(batch, return_index=True)[1]], microscope, len(microscopes))

    def _compound_plates(self, rng: np.random.Generator, plates_by_lab: np.ndarray) -> np.ndarray:
        """Each lab screens its own draw from one library, each compound once."""
        full = sum(source.plates[jump.COMPOUND][0] for source in self._design.sources)
        size = round((self._design.compounds - TARGET2_COMPOUNDS) * plates_by_lab.sum() / full)
        size = max(size, TREATED * plates_by_lab.max())
        drawn = np.concatenate([rng.permutation(size)[: TREATED * plates] for plates in plates_by_lab])
        maps = np.full((plates_by_lab.sum(), *PLATE_SHAPES[WELLS]), -1)
        maps[:, :, 2:-2] = TARGET2_COMPOUNDS + np.unique(drawn, return_inverse=True)[1].reshape(len(maps), 16, -1)
        # Positive controls fill the outer columns, and DMSO the next.
        maps[:, :, 0] = maps[:, ::-1, -1] = np.arange(16) % POSITIVES
        return maps.reshape(-1, WELLS)

    def _compounds(self, rng: np.random.Generator, count: int) -> tuple[pd.DataFrame, np.ndarray]:
        # TARGET2 compounds were chosen for their activity, and the positive controls for their strength.
        active = np.concatenate(
            [
                np.full(POSITIVES, self.active_share > 0),
                *(
                    rng.permutation(size) < round(share * self.active_share * size)
                    for size, share in ((TARGET2_COMPOUNDS - POSITIVES, 2), (count - TARGET2_COMPOUNDS, 1))
                ),
            ]
        )
        mechanism, strength = self._potencies(rng, active)
        mechanism[:POSITIVES] = np.arange(POSITIVES) % self.mechanisms
        strength[:POSITIVES] = 2 * self.effect * active[:POSITIVES]
        names = [*jump.POSITIVE_CONTROLS, *(f"SIMULATED_{i + 1:06d}" for i in range(count - POSITIVES))]
        return pd.DataFrame({jump.JCP: names} | self._truth(rng, active, mechanism, strength)), mechanism

    def run(self) -> SimulatedScreen:
        rng = np.random.default_rng(self.seed)
        layout = self.layout(rng)
        truth, mechanism = self._compounds(rng, layout.compound.max() + 1)
        shared, strength = self._directions(rng, self.mechanisms), np.append(truth["strength"], [0])

        def biology(plate: int) -> np.ndarray:
            # Drawn afresh from each compound's own seed: the full library's signatures would take 1.5 GB.
            compounds = layout.compound[plate]
            own = np.zeros((WELLS, self.features), np.float32)
            for well in np.flatnonzero(strength[compounds]):
                own[well] = self._directions(np.random.default_rng([self.seed, compounds[well], 1]), 1)
            return self._signatures(shared[mechanism[compounds]], own, strength[compounds])

        compound = layout.compound.ravel()
        columns = {name: np.repeat(column.to_numpy(), WELLS) for name, column in self.plates.items()} | {
            WELL: layout.well_names(),
            jump.JCP: np.append(truth[jump.JCP].to_numpy(object), jump.DMSO)[compound],
            jump.PERT_TYPE: np.array(["negcon", "poscon", "trt"], object)[np.digitize(compound, [0, POSITIVES])],
        }
        metadata = pd.DataFrame(columns | self._outcomes(rng, truth, layout.compound, layout.compound >= 0))
        roles = Roles(
            label=(jump.JCP,),
            batch=self._design.batch,
            plate=(PLATE,),
            control=Selector(jump.PERT_TYPE, ("negcon",)),
            positive=Selector(jump.PERT_TYPE, ("poscon",)),
            count=CELL_COUNT,
        )
        matrix = self._measure(rng, layout, biology)
        return SimulatedScreen(Profiles(matrix, self.feature_names, metadata, roles), truth)
