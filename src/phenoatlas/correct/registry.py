"""The correction methods, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from phenoatlas.correct.combat import ComBat
from phenoatlas.correct.harmony import Harmony
from phenoatlas.correct.sphering import Sphering
from phenoatlas.profiles.step import Step


@dataclass(frozen=True, kw_only=True)
class Method:
    """`make` takes a seed. `assumes_shared_treatments` marks methods that take any difference between batches
    for an artefact."""

    make: Callable[[int], Step]
    summary: str
    needs: Literal["controls", "batches"]
    takes_new_data: bool = True
    assumes_shared_treatments: bool = False


METHODS = {
    "sphering": Method(
        make=lambda seed: Sphering(),
        summary="Sphering turns down the directions in which the controls vary (Kessy et al. 2018).",
        needs="controls",
    ),
    "combat": Method(
        make=lambda seed: ComBat(),
        summary="ComBat gives each feature the same mean and spread in every batch (Johnson et al. 2007).",
        needs="batches",
        assumes_shared_treatments=True,
    ),
    "harmony": Method(
        make=lambda seed: Harmony(seed=seed),
        summary="Harmony2 groups similar wells and removes each batch's offset within each group.",
        needs="batches",
        assumes_shared_treatments=True,
    ),
    "harmony-paper": Method(
        make=lambda seed: Harmony(flavour="paper", seed=seed),
        summary="Harmony (Korsunsky et al. 2019), with the settings of Arevalo et al.",
        needs="batches",
        assumes_shared_treatments=True,
    ),
}
