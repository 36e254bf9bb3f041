"""Are the default recipe's hits honest, and how many true ones does it find beside the peers?

python benchmarks/calibration.py [--parts noise dmso power] [--seeds 20] [--method auto]
"""

import argparse
import logging
import os
from pathlib import Path

import numpy as np
import pandas as pd
import peers

import phenoatlas

ONE_LAB = dict(labs=1, batches_per_lab=1)
# All have batch, plate and position effects, and correlated heavy-tailed noise.
NOISE = {
    "Two replicates, 16 controls a plate": dict(labs=2, batches_per_lab=1, compounds=736, controls=16),
    "Three labs, six replicates": dict(plates_per_batch=1, compounds=352),
    "One plate map throughout": dict(plates_per_batch=1, compounds=352, layout="fixed"),
    "One plate map, controls at the edge": dict(
        plates_per_batch=1, compounds=352, layout="fixed", control_layout="edge"
    ),
    "One plate": dict(**ONE_LAB, plates_per_batch=1, compounds=88),
    "One plate, 1,000 features": dict(**ONE_LAB, plates_per_batch=1, compounds=88, features=1000),
    "Three small plates, 1,000 features": dict(
        batches_per_lab=1, plates_per_batch=1, wells=96, controls=16, compounds=80, features=1000
    ),
    "96 wells, 4 controls a plate": dict(wells=96, controls=4, compounds=184),
    "24 compounds among 72 controls": dict(**ONE_LAB, plates_per_batch=6, wells=96, controls=72, compounds=24),
    "No controls": dict(plates_per_batch=1, controls=0, compounds=384),
    "One well a compound": dict(**ONE_LAB, plates_per_batch=4, compounds=1408),
    "Batches share no compound": dict(labs=2, compounds=704, shared_compounds=False),
    "Dose series": dict(**ONE_LAB, plates_per_batch=3, compounds=88, doses=(0.1, 1, 3, 10)),
}
POWER = {
    "Three labs, six replicates": NOISE["Three labs, six replicates"] | dict(effect=0.4),
    "Two replicates, 16 controls a plate": NOISE["Two replicates, 16 controls a plate"] | dict(effect=0.6),
    "One plate map throughout": NOISE["One plate map throughout"] | dict(effect=0.5),
}


def hits(profiles: object, method: str) -> pd.DataFrame:
    return phenoatlas.find_hits(phenoatlas.correct_profiles(profiles, method=method))


def noise(seeds: int, method: str) -> None:
    print("| Design | Runs with a discovery | p ≤ 0.05 | p ≤ 0.01 | p ≤ 0.001 |\n|---|--:|--:|--:|--:|")
    for name, design in NOISE.items():
        screens = (
            phenoatlas.simulate(**{"features": 150} | design, active_share=0, seed=seed) for seed in range(seeds)
        )
        tables = [hits(screen.profiles, method) for screen in screens]
        p_values = pd.concat(tables)["p_value"]
        shares = " | ".join(f"{(p_values <= level).mean():.4f}" for level in (0.05, 0.01, 0.001))
        print(f"| {name} | {sum(table['active'].any() for table in tables)} of {seeds} | {shares} |", flush=True)


def dmso(seeds: int, method: str) -> None:
    """Half of cpjump1's DMSO positions become made-up compounds."""
    folder = Path(os.environ.get("PHENOATLAS_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    screen = phenoatlas.load(folder / "profiles/cpjump1")
    positions, results = np.unique(screen.metadata["Metadata_Well"][screen.design.control]), []
    for seed in range(seeds):
        frame = screen.to_pandas()
        fake = frame["Metadata_Well"].isin(np.random.default_rng(seed).choice(positions, 32, replace=False))
        frame.loc[fake, "Metadata_broad_sample"] = "made up " + frame["Metadata_Well"][fake]
        frame.loc[fake, "Metadata_control_type"] = None
        table = hits(frame, method)
        made_up = table["Metadata_broad_sample"].str.startswith("made up")
        results.append((table["active"][made_up].sum(), table["active"][~made_up].sum()))
    for name, counts in zip(
        ("Made-up compounds called, of 32", "Real ones, of 306"), np.transpose(results), strict=True
    ):
        print(f"{name}: {', '.join(map(str, counts))}")


def found_at(ranked_truth: np.ndarray, rate: float = 0.05) -> float:
    """The share of actives in the longest top of a list whose true false-discovery rate is within `rate`."""
    true = np.cumsum(ranked_truth)
    return true[true >= (1 - rate) * np.arange(1, len(true) + 1)].max(initial=0) / true[-1]


def power(seeds: int, method: str) -> None:
    print(
        "| Design | Found at a true 5% | Peers | Called | Peers | False among the called | Peers |\n|---|" + "--:|" * 6
    )
    for name, design in POWER.items():
        results = []
        for seed in range(seeds):
            screen = phenoatlas.simulate(**design, features=150, seed=seed)
            truth = screen.truth.set_index(peers.LABEL)["active"]
            theirs = peers.hits(peers.harmony(peers.normalize_and_select(screen.profiles.to_pandas())))
            for table in (hits(screen.profiles, method), theirs.rename(columns={"below_corrected_p": "active"})):
                table = table.sort_values(["p_value", "mean_average_precision"], ascending=[True, False])
                true, called = truth[table[peers.LABEL]].to_numpy(), table["active"].to_numpy()
                results.append((found_at(true), called[true].mean(), np.sum(called & ~true) / max(1, called.sum())))
        figures = np.reshape(results, (seeds, 2, 3)).mean(0).T.ravel()
        print(f"| {name} | " + " | ".join(f"{figure:.1%}" for figure in figures) + " |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (noise, dmso, power)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    logging.disable()
    for name in options.parts:
        parts[name](options.seeds, options.method)
