"""Principal components, and running a method on them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from phenoatlas.correct.checks import check_whole
from phenoatlas.errors import check_choice
from phenoatlas.profiles.blocks import project
from phenoatlas.profiles.groups import unit
from phenoatlas.profiles.step import Correction, State, Step
from phenoatlas.profiles.table import Profiles


def principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Features by `count` axes, the strongest first. Those along which the rows do not vary are zero."""
    wide = len(centred) < centred.shape[1]
    scaled = centred / (max(centred.max(), -centred.min()) or 1)
    values, vectors = np.linalg.eigh(scaled @ scaled.T if wide else scaled.T @ scaled)
    kept = min(count, np.sum(values > 1e-7 * values[-1]))
    axes = vectors[:, ::-1][:, :kept].T
    axes = unit(axes @ scaled) if wide else axes
    return np.ascontiguousarray(np.pad(axes, ((0, count - kept), (0, 0))).T)


@dataclass(kw_only=True)
class KeepComponents(Correction):
    """Centre the wells and keep only their leading components, by default all but the last.

    The result stays on the features' axes, where its distances and angles are those of the component scores.
    """

    name = "keep_components"
    components: int | None = None

    def __post_init__(self) -> None:
        if self.components is not None:
            check_whole(self, components=1)

    def _fit_context(self, profiles: Profiles) -> State:
        wells = profiles.matrix[profiles.design.stable_order(profiles.matrix)]
        centre = wells.mean(0, float).astype(np.float32)
        wells -= centre
        count = min(self.components or max(1, min(wells.shape) - 1), wells.shape[1])
        axes = principal_axes(wells, count)
        return {"centre": centre, "projection": axes @ axes.T}

    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        # BLAS rounds a row by its place in a block, and the methods that follow can amplify that.
        order = profiles.design.stable_order(profiles.matrix)
        return project(profiles.matrix[order], state["projection"], state["centre"])[np.argsort(order)]


@dataclass(kw_only=True)
class OnComponents(Step):
    """Run the step called `method`, with `settings` for its options, on the result of `KeepComponents`."""

    name = "on_components"
    method: str
    settings: dict[str, Any] = field(default_factory=dict)
    components: int | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, Step.by_name)
        self._steps()

    def _steps(self) -> list[Step]:
        return [KeepComponents(components=self.components), Step.by_name[self.method](**self.settings)]

    def _fit_both(self, profiles: Profiles) -> tuple[State, Profiles]:
        state: State = {}
        for number, step in enumerate(self._steps()):
            profiles = step.fit_transform(profiles)
            state |= {f"{number}/{key}": value for key, value in step.state.items()}
        return state, profiles

    def _fit(self, profiles: Profiles) -> State:
        return self._fit_both(profiles)[0]

    def fit_transform(self, profiles: Profiles) -> Profiles:
        state, corrected = self._fit_both(profiles)
        self._remember(state, profiles)
        return corrected

    def _transform(self, profiles: Profiles) -> Profiles:
        for number, step in enumerate(self._steps()):
            step.state = {key[2:]: value for key, value in self.state.items() if key.startswith(f"{number}/")}
            profiles = step.transform(profiles)
        return profiles
