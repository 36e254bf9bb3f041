"""The preprint's random search for epsilon and lambda, on compounds that are then left out of every score."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from phenoatlas.compare.folder import Arrays, Folder
from phenoatlas.compare.protocols import Tuning, protocol_recipe
from phenoatlas.compare.trials import run_recipe
from phenoatlas.errors import InputError
from phenoatlas.metrics.panel import Panel, compounds
from phenoatlas.metrics.replicates import apart
from phenoatlas.profiles.groups import distinct_in
from phenoatlas.profiles.table import Profiles
from phenoatlas.progress import track

FEWEST_COMPOUNDS = 15


class Search(NamedTuple):
    """The best draw, the wells that chose it, and a row for each draw."""

    tuning: Tuning
    spent: np.ndarray
    table: pd.DataFrame


def draw(count: int, seed: int) -> list[Tuning]:
    powers = np.random.default_rng([seed, 2]).uniform((-4, -6), (1, 1), (count, 2))
    return [Tuning(*pair) for pair in (10**powers).tolist()]


def search(screen: Profiles, allowed: np.ndarray, draws: int, seed: int, folder: Folder) -> Search:
    """A third of the compounds with replicates in other batches choose, by their cross-batch mAP."""
    design, compound = screen.design, compounds(screen.design)
    codes, unit = apart(design)
    shared = np.unique(compound[np.append(distinct_in(design.label, codes), [0])[design.label] > 1])
    if len(shared) < FEWEST_COMPOUNDS:
        raise InputError(
            f"The search needs {FEWEST_COMPOUNDS} compounds with a replicate in another {unit}, and there are "
            f"{len(shared)}. With --draws 0, the preprint's own epsilon and lambda are used."
        )
    spent = np.isin(compound, np.random.default_rng([seed, 3]).permutation(shared)[: len(shared) // 3])
    panels = [Panel(screen, seed=seed, allowed=allowed & side) for side in (spent, ~spent)]

    def try_draw(tuning: Tuning) -> Arrays:
        result = run_recipe(screen, protocol_recipe(screen, "preprint", tuning=tuning))[0]
        return {"scores": np.array([panel.retrieval(panel.take(result)) for panel in panels])}

    rows, tunings = [], draw(draws, seed)
    for tuning in track(tunings, "Searching epsilon and lambda"):
        with suppress(InputError):  # A small epsilon can leave no well within the preprint's limit.
            rows.append((*tuning, *folder.remembered("draw", tuning, partial(try_draw, tuning))[0]["scores"]))
    if not rows:  # Every draw failed, so let one say why.
        try_draw(tunings[0])
    table = pd.DataFrame(rows, columns=["epsilon", "lambda", "tuning_map", "held_out_map"])
    table = table.sort_values("tuning_map", ascending=False, kind="stable", ignore_index=True)
    best = Tuning(*table[["epsilon", "lambda"]].to_numpy()[0].tolist())
    return Search(best, spent, table.assign(chosen=table.index == 0))
