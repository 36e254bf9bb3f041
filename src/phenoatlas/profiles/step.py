"""What every preparation and correction is: options, a fit, and a transform."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from phenoatlas.errors import InputError
from phenoatlas.profiles.blocks import allocate, members
from phenoatlas.profiles.groups import require_finite
from phenoatlas.profiles.table import Profiles

State = dict[str, np.ndarray]


def numbers_in(known: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Where each name stands among those that a fit saw; -1 for a new one."""
    numbers = {name: number for number, name in enumerate(known.tolist())}
    return np.array([numbers.get(name, -1) for name in names.tolist()], int)


@dataclass(kw_only=True)
class Step(ABC):
    """A subclass's fields are its options. What it learns goes in `state`, as arrays of numbers or text."""

    name: ClassVar[str]
    by_name: ClassVar[dict[str, type["Step"]]] = {}
    state: State = field(default_factory=dict, init=False, repr=False, compare=False)

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Step.by_name[cls.name] = cls

    @abstractmethod
    def _fit(self, profiles: Profiles) -> State: ...

    @abstractmethod
    def _transform(self, profiles: Profiles) -> Profiles: ...

    @property
    def options(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(self) if option.init}

    def _remember(self, state: State, profiles: Profiles) -> None:
        self.state = {**state, "features": np.array(profiles.features, str)}

    def fit(self, profiles: Profiles) -> Self:
        self._remember(self._fit(profiles), profiles)
        return self

    def transform(self, profiles: Profiles) -> Profiles:
        """Apply the fit to any wells; features are aligned by name."""
        if not self.state:
            raise InputError(f"The {self.name} step must be fitted before it can transform.")
        return self._transform(profiles.select(tuple(self.state["features"].tolist())))

    def fit_transform(self, profiles: Profiles) -> Profiles:
        return self.fit(profiles).transform(profiles)


@dataclass(kw_only=True)
class Correction(Step):
    """A step that is fitted on each biological context alone, so that it cannot correct one into another."""

    @abstractmethod
    def _fit_context(self, profiles: Profiles) -> State: ...

    @abstractmethod
    def _correct(self, profiles: Profiles, state: State) -> np.ndarray:
        """Correct wells of one context, which the fit may not have seen."""

    def _fit_and_correct(self, profiles: Profiles) -> tuple[State, np.ndarray]:
        """Override where the fitted wells themselves are treated differently from new ones."""
        state = self._fit_context(profiles)
        return state, self._correct(profiles, state)

    def _output_features(self, features: tuple[str, ...]) -> tuple[str, ...]:
        return features

    def _each_context(self, profiles: Profiles, correct: Any) -> Profiles:
        require_finite(profiles.matrix, f"The {self.name} step", "Prepare")
        design, features = profiles.design, self._output_features(profiles.features)
        names, groups = design.names(profiles.roles.within, design.context), members(design.context)
        if len(groups) == 1:
            return profiles.with_matrix(correct(names[0], profiles), features)
        matrix = allocate(len(profiles), len(features))
        for name, rows in zip(names, groups, strict=True):
            matrix[rows] = correct(name, profiles.take(rows))
        return profiles.with_matrix(matrix, features)

    @staticmethod
    def _joined(states: dict[str, State]) -> State:
        joined = {f"{i}.{key}": value for i, state in enumerate(states.values()) for key, value in state.items()}
        return {**joined, "contexts": np.array(list(states), str)}

    def _fit(self, profiles: Profiles) -> State:
        require_finite(profiles.matrix, f"The {self.name} step", "Prepare")
        design = profiles.design
        names, groups = design.names(profiles.roles.within, design.context), members(design.context)
        parts = (profiles.take(rows) if len(groups) > 1 else profiles for rows in groups)
        return self._joined({name: self._fit_context(part) for name, part in zip(names, parts, strict=True)})

    def _transform(self, profiles: Profiles) -> Profiles:
        def correct(name: str, part: Profiles) -> np.ndarray:
            known = self.state["contexts"].tolist()
            if name not in known:
                raise InputError(f"The {self.name} step was not fitted on the context {str(name)!r}.")
            prefix = f"{known.index(name)}."
            return self._correct(
                part, {k.removeprefix(prefix): v for k, v in self.state.items() if k.startswith(prefix)}
            )

        return self._each_context(profiles, correct)

    def fit_transform(self, profiles: Profiles) -> Profiles:
        states: dict[str, State] = {}

        def correct(name: str, part: Profiles) -> np.ndarray:
            states[name], matrix = self._fit_and_correct(part)
            return matrix

        corrected = self._each_context(profiles, correct)
        self._remember(self._joined(states), profiles)
        return corrected
