"""Score the default correction on real screens, beside Harmony, on compounds whose labels it never saw.

python benchmarks/default_correction.py [--parts hidden mechanisms mapping] [--seeds 3] [--rows auto harmonypy]
"""

import argparse
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import phenoatlas
from phenoatlas import Pairs, Profiles, Recipe
from phenoatlas.atlas.plan import plan
from phenoatlas.prepare.tails import RankNormal

DATA = Path(os.environ.get("PHENOATLAS_TEST_DATA", Path(__file__).parents[2] / "shared/data")) / "profiles"
LABEL, BATCH, PLATE, WELL = (f"Metadata_{name}" for name in ("Compound", "Batch", "Plate", "Well"))


def bare(wells: Profiles, label: pd.Series, batch: str) -> Profiles:
    """No column is left that could give a hidden label away."""
    known = wells.metadata
    metadata = {LABEL: label.fillna("DMSO"), BATCH: known[batch], PLATE: known[batch] + known[PLATE], WELL: known[WELL]}
    return phenoatlas.load(Profiles(wells.matrix, wells.features, pd.DataFrame(metadata)))


def screens() -> dict[str, Profiles]:
    names = ("jump_moa_3batches.parquet", "jump_moa_2sources.parquet", "chroma/profiles")
    dyes, studies, stains = (phenoatlas.load(DATA / "jump_moa" / name) for name in names)
    return {
        "Three dye batches": bare(dyes, dyes.metadata[LABEL], BATCH),
        "Two studies": bare(studies, studies.metadata[LABEL], "Metadata_Source"),
        "Six stain batches": bare(stains, stains.metadata["Metadata_Common Name"], "Metadata_batch"),
    }


def auto(wells: Profiles, without: str = "", **settings: float) -> Profiles:
    steps = [step for step, _ in plan(wells).stages if step.name != without]
    return Recipe.of([*steps[:-1], replace(steps[-1], **settings)]).fit_transform(wells)


def harmonypy(wells: Profiles) -> Profiles:
    from harmonypy import run_harmony

    normal = RankNormal().fit_transform(wells).matrix
    batch = pd.DataFrame({"batch": wells.design.batch.astype(str)})
    return wells.with_matrix(np.asarray(run_harmony(normal, batch, "batch", verbose=False).Z_corr))


ROWS: dict[str, Callable[[Profiles], Profiles]] = {
    "input": lambda wells: wells,
    "harmonypy": harmonypy,
    "auto": auto,
    "no plate alignment": partial(auto, without="align_plates"),
    "no maps": partial(auto, ridge=np.inf),
    "no noise whitening": partial(auto, shrinkage=1.0),
    "no weighting": partial(auto, contrast=0.0),
    "no filter at all": partial(auto, without="signal_filter"),
}


def halves(wells: Profiles, seeds: int) -> Iterator[tuple[Profiles, np.ndarray]]:
    """Half of the compounds at a time lose their names and positions; gives that table and their rows."""
    for seed in range(seeds):
        rng, label = np.random.default_rng(seed), wells.design.label
        half = rng.permutation(label.max() + 1)[label] % 2
        for hidden in ((half == side) & (label >= 0) for side in (0, 1)):
            metadata = wells.metadata.copy()
            metadata.loc[hidden, LABEL] = [f"unknown {number}" for number in rng.permutation(hidden.sum())]
            metadata.loc[hidden, WELL] = metadata[hidden].groupby(PLATE)[WELL].transform(rng.permutation)
            yield replace(wells, metadata=metadata), np.flatnonzero(hidden)


def precision(truth: Profiles, corrected: Profiles, rows: np.ndarray, negatives: Pairs) -> pd.DataFrame:
    """Each well looks for its compound in other batches and positions."""
    wells = truth.with_matrix(corrected.matrix, corrected.features).take(rows)
    return phenoatlas.average_precision(
        wells, positives=Pairs(same=LABEL, different=[BATCH, WELL]), negatives=negatives
    )


def by_compound(wells: pd.DataFrame) -> float:
    return wells.groupby(LABEL)["average_precision"].mean().mean()


SEARCH, ON_PLATE = Pairs(different=[LABEL, BATCH]), Pairs(same=PLATE, different=LABEL)


def hidden(seeds: int, rows: list[str]) -> None:
    tables = screens()
    print(f"| Search / on the plate | {' | '.join(tables)} |\n|---|--:|--:|--:|")
    for row in rows:
        cells = []
        for truth in tables.values():
            runs = [(ROWS[row](masked), scored) for masked, scored in halves(truth, seeds)]
            means = [
                np.mean([by_compound(precision(truth, *run, rule)) for run in runs]) for rule in (SEARCH, ON_PLATE)
            ]
            cells.append("{:.3f} / {:.3f}".format(*means))
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def nearest_mechanism(corrected: Profiles) -> str:
    """BBBC021's test: has a treatment's nearest neighbour of another compound, or also batch, its mechanism?"""
    treatments = phenoatlas.consensus(corrected)
    unit = treatments.matrix / np.linalg.norm(treatments.matrix, axis=1, keepdims=True)
    compound, batch, moa = (treatments.metadata[name].to_numpy(str) for name in (LABEL, BATCH, "Metadata_MoA"))
    other, counts = compound[:, None] != compound, []
    for allowed in (other, other & (batch[:, None] != batch)):
        right = moa[np.where(allowed, unit @ unit.T, -2).argmax(1)] == moa
        counts.append(f"{right.sum()} of {(allowed & (moa[:, None] == moa)).any(1).sum()}")
    return " / ".join(counts)


def mechanisms(_: int, rows: list[str]) -> None:
    targets = DATA / "cpjump1/metadata/*additional_annotations.tsv"
    annotated = [
        (phenoatlas.load(DATA / f"jump_moa/jump_moa_{name}.parquet", label="Compound"), "MoA")
        for name in ("3batches", "2sources")
    ] + [(phenoatlas.load(DATA / "cpjump1", annotations=targets), "moa_list")]
    bbbc = phenoatlas.load(DATA / "bbbc021/bbbc021_wells_annotated.parquet")
    print("| Mechanisms | Three dye batches | Two studies | cpjump1 | BBBC021 |\n|---|--:|--:|--:|--:|")
    for row in rows:
        found = [phenoatlas.find_hits(ROWS[row](wells), score="consistency", by=by) for wells, by in annotated]
        cells = [f"{table['mean_average_precision'].mean():.3f}" for table in found]
        print(f"| {row} | {' | '.join(cells)} | {nearest_mechanism(ROWS[row](bbbc))} |", flush=True)


def mapped_in(wells: Profiles, new: np.ndarray) -> Profiles:
    old = wells.take(np.flatnonzero(~new))
    recipe = plan(old)
    fitted = recipe.fit_transform(old)
    matrix = np.empty((len(wells), len(fitted.features)), np.float32)
    matrix[~new], matrix[new] = fitted.matrix, recipe.transform(wells.take(np.flatnonzero(new))).matrix
    return wells.with_matrix(matrix, fitted.features)


def mapping(seeds: int, _: list[str]) -> None:
    """Each batch in turn is left out and mapped in; its wells are the queries."""
    print("| Screen | Mapped in | Built with it | Share | harmonypy on all |\n|---|--:|--:|--:|--:|")
    for name, truth in screens().items():
        scores, batch = [], truth.design.batch
        for masked, rows in halves(truth, seeds):
            whole = [precision(truth, correct(masked), rows, SEARCH) for correct in (auto, harmonypy)]
            for new in (batch == number for number in np.unique(batch)):
                tables = [precision(truth, mapped_in(masked, new), rows, SEARCH), *whole]
                scores.append([by_compound(table[new[rows]]) for table in tables])
        mapped, built, peer = np.mean(scores, axis=0)
        print(f"| {name} | {mapped:.3f} | {built:.3f} | {mapped / built:.1%} | {peer:.3f} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hidden, mechanisms, mapping)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.disable()
    for name in options.parts:
        parts[name](options.seeds, options.rows)
