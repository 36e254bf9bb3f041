"""What several methods check before they start, and report when they finish."""

from math import inf
from numbers import Integral, Real

from phenoatlas.errors import InputError
from phenoatlas.profiles.step import State, Step
from phenoatlas.profiles.table import Note


def check_whole(step: Step, **least: int) -> None:
    for option, bound in least.items():
        if not (isinstance(value := getattr(step, option), Integral) and int(value) >= bound):
            raise InputError(f"{option} of {step.name} must be a whole number of {bound} or more, not {value!r}.")


def check_positive(step: Step, *options: str) -> None:
    for option in options:
        if not (isinstance(value := getattr(step, option), Real) and 0 < float(value) < inf):
            raise InputError(f"{option} of {step.name} must be a number above 0, not {value!r}.")


def warning_about(state: State, key: str, reason: str) -> list[Note]:
    """A warning that names the batches which any context's fit listed under `key`, if there are some."""
    names = sorted({name for each, listed in state.items() if each.endswith(f".{key}") for name in listed.tolist()})
    return [Note("warning", reason, tuple(names))] if names else []
