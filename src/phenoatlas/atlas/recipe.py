"""A recipe is an ordered list of steps, each with its reason."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.prepare.context import RestoreContext
from phenoatlas.profiles.blocks import allocate, parallel, slices
from phenoatlas.profiles.step import Correction, Step
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.progress import track

# A well with more of its features missing than this has no profile; usually it had no cells.
EMPTY_SHARE = 0.9
Observer = Callable[[Profiles], None]


class Stage(NamedTuple):
    step: Step
    why: str = ""


@dataclass(frozen=True)
class Recipe:
    name: str
    stages: tuple[Stage, ...]
    notes: tuple[Note, ...] = ()

    @classmethod
    def of(cls, steps: Iterable[Step], name: str = "custom") -> Self:
        return cls(name, tuple(map(Stage, steps)))

    def describe(self) -> list[dict[str, Any]]:
        return [{"step": step.name, "options": step.options, "why": why} for step, why in self.stages]

    def save_state(self, folder: Path) -> None:
        folder.mkdir()
        for number, (step, _) in enumerate(self.stages):
            np.savez(folder / f"{number}.npz", allow_pickle=False, **step.state)

    @classmethod
    def restore(cls, description: list[dict[str, Any]], folder: Path) -> Self:
        """The fitted recipe that `describe` and `save_state` recorded."""
        stages = []
        for number, stage in enumerate(description):
            if stage["step"] not in Step.by_name:
                raise InputError(f"The step {stage['step']} is not built in. Import its class first.")
            step = Step.by_name[stage["step"]](**stage["options"])
            with np.load(folder / f"{number}.npz") as arrays:
                step.state = dict(arrays)
            stages.append(Stage(step, stage["why"]))
        return cls("stored", tuple(stages))

    def fit_transform(self, profiles: Profiles, prepared: Observer | None = None) -> Profiles:
        """`prepared` is shown the wells once, as they are before the first correction."""
        return self._run(profiles.noting(*self.notes), prepared, fitting=True)

    def transform(self, profiles: Profiles, prepared: Observer | None = None) -> Profiles:
        return self._run(profiles, prepared, fitting=False)

    def without_contexts(self, corrected: Profiles) -> Profiles:
        """Corrected wells, less the differences between contexts that were put back."""
        restoring = [step for step, _ in self.stages if isinstance(step, RestoreContext)]
        return restoring[0].undo(corrected) if restoring else corrected

    def _run(self, profiles: Profiles, prepared: Observer | None, fitting: bool) -> Profiles:
        empty = empty_wells(profiles.matrix)
        if empty.all():
            raise InputError(f"Every well has over {EMPTY_SHARE:.0%} of its features missing.")
        wells = profiles.take(np.flatnonzero(~empty)) if empty.any() else profiles
        metadata, names = profiles.metadata, profiles.design.well_names(np.flatnonzero(empty))
        del profiles
        for step, _ in self.stages:
            if fitting and isinstance(step, RestoreContext):
                step.fit(wells)
        for step, _ in track(self.stages, "Correcting"):
            if prepared and isinstance(step, Correction | RestoreContext):
                prepared(wells)
                prepared = None
            wells = (
                step.fit_transform(wells) if fitting and not isinstance(step, RestoreContext) else step.transform(wells)
            )
        if prepared:
            prepared(wells)
        if not names:
            return wells
        reason = "they have no measurements"
        if len(wells) + len(names) < len(metadata):  # A step dropped wells too, so there is no order to restore.
            return wells.noting(Note("dropped rows", reason, names))
        matrix = allocate(len(metadata), len(wells.features))
        matrix[empty], matrix[~empty] = 0, wells.matrix
        note = Note("warning", f"{len(names):,} wells are kept as rows of zeros, since {reason}", names)
        return replace(wells, matrix=matrix, metadata=metadata).noting(note)


def empty_wells(matrix: np.ndarray) -> np.ndarray:
    def empty(part: slice) -> np.ndarray:
        block = matrix[part]
        return np.isnan(block).mean(1) > EMPTY_SHARE if np.isnan(block.max()) else np.zeros(len(block), bool)

    return np.concatenate(parallel(empty, slices(*matrix.shape)))
