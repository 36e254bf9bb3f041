"""Time each step beside its peer on simulated screens, each in a process of its own, with peak memory.

python benchmarks/speed.py [--sizes large small] [--steps combat hits] [--repeats 3]
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import peers

SIZES = {
    "large": dict(labs=4, batches_per_lab=5, plates_per_batch=10, compounds=17_600, features=1000),
    "small": dict(labs=2, batches_per_lab=1, plates_per_batch=2, compounds=352, features=300),
    "wide": dict(labs=3, batches_per_lab=1, plates_per_batch=2, compounds=704, features=4000),
    "narrow": dict(labs=50, batches_per_lab=1, plates_per_batch=5, wells=96, controls=8, compounds=1000, features=100),
}
STEPS = {
    "prepare": "MAD, selection, sphering / pycytominer",
    "combat": "ComBat / scanpy",
    "harmony": "Harmony / harmonypy",
    "auto": "The whole default correction / harmonypy alone",
    "mapping": "Mapping and looking up one plate / harmonypy's refit",
    "hits": "mAP with p-values / copairs",
    "files": "File to hit table / all three",
}
PHENOATLAS = [sys.executable, "-m", "phenoatlas"]


def ours(step: str, path: str) -> Callable[[], object]:
    import scipy.sparse  # noqa: F401

    import phenoatlas
    from phenoatlas.atlas import mapping  # noqa: F401
    from phenoatlas.correct.combat import ComBat
    from phenoatlas.correct.harmony import Harmony
    from phenoatlas.correct.sphering import Sphering
    from phenoatlas.metrics import caveats, consistency  # noqa: F401  (imports are not timed, on either side)
    from phenoatlas.prepare import select
    from phenoatlas.prepare.normalize import Normalize

    table = phenoatlas.load(path)
    if step == "mapping":
        # The last plate comes from a lab that the atlas has not seen.
        new, atlas = table.design.plate == table.design.plate.max(), Path(path).with_name("atlas")
        if not atlas.exists():
            phenoatlas.build_atlas(table.take((~new).nonzero()[0]), atlas)
        plate = table.take(new.nonzero()[0]).to_pandas().assign(Metadata_Source="another lab")
        del table
        return lambda: phenoatlas.Atlas(atlas).query(plate)
    rules = (
        select.DropMissing,
        select.DropLowVariance,
        select.DropRepetitive,
        select.DropBlocklisted,
        select.DropCorrelated,
    )
    recipe = phenoatlas.Recipe.of([Normalize(), *(rule() for rule in rules), Sphering(epsilon=1e-6)])
    return {
        "prepare": lambda: recipe.fit_transform(table),
        "combat": lambda: ComBat().fit_transform(table),
        "harmony": lambda: Harmony().fit_transform(table),
        "auto": lambda: phenoatlas.correct_profiles(table),
        "hits": lambda: phenoatlas.find_hits(table),
    }[step]


def theirs(step: str, path: str) -> Callable[[], object]:
    from importlib import import_module

    import numpy as np
    import pandas as pd

    peer = import_module(
        {"prepare": "pycytominer", "combat": "scanpy", "harmony": "harmonypy", "hits": "copairs.map"}[step]
    )
    frame = pd.read_parquet(path)
    if step in ("prepare", "hits"):
        return partial(peers.hits if step == "hits" else peers.prepare, frame)
    matrix, batch = np.ascontiguousarray(frame[peers.features(frame)]), frame[[peers.BATCH]].astype("category")
    del frame
    if step == "harmony":
        return lambda: peer.run_harmony(matrix, batch, peers.BATCH, verbose=False).Z_corr
    data = peer.AnnData(matrix, batch.rename(index=str))
    return lambda: peer.pp.combat(data, peers.BATCH, inplace=False)


def process(*command: object) -> tuple[float, float, str]:
    """Wall seconds, peak megabytes and output of one command."""
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(output)
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output


def measure(step: str, side: str, folder: Path) -> tuple[float, float]:
    if step != "files":
        table = folder / ("raw.parquet" if step == "prepare" else "scaled.parquet")
        if step == "mapping" and not (folder / "atlas").exists():  # Building it would count towards the peak.
            process(sys.executable, __file__, "--child", side, step, table)
        _, memory, output = process(sys.executable, __file__, "--child", side, step, table)
        return float(output.split()[-1]), memory
    raw, corrected, hits = (folder / f"{name}.parquet" for name in ("raw", "corrected", "hits"))
    if side == "theirs":
        return process(sys.executable, peers.__file__, raw, hits)[:2]
    first = process(*PHENOATLAS, "correct", raw, "--method", "harmony", "--out", corrected, "--overwrite")
    second = process(*PHENOATLAS, "hits", corrected, "--out", hits, "--overwrite")
    return first[0] + second[0], max(first[1], second[1])


@cache
def best(step: str, side: str, folder: Path, repeats: int) -> tuple[float, float]:
    return min(measure(step, side, folder) for _ in range(repeats))


def write_screen(size: str, folder: str) -> None:
    import phenoatlas

    raw = phenoatlas.simulate(**SIZES[size]).profiles
    phenoatlas.write_profiles(raw, Path(folder, "raw.parquet"))
    scaled = raw.with_matrix((raw.matrix - raw.matrix.mean(0, float).astype("f4")) / raw.matrix[::7].std(0))
    phenoatlas.write_profiles(scaled, Path(folder, "scaled.parquet"))
    print(f"{len(raw):,} x {len(raw.features):,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--steps", nargs="+", default=list(STEPS), choices=STEPS)
    parser.add_argument("--repeats", type=int, default=3, help="the best of these is shown, for both sides")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        logging.disable()
        side, step, path = options.child
        if side == "write":
            return write_screen(step, path)
        work = (ours if side == "ours" else theirs)(step, path)
        start = time.perf_counter()
        work()
        return print(time.perf_counter() - start)

    print("| Wells x features | Step / peer | Ours | Peer | Ratio | Our peak | Peer's peak |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            shape = process(sys.executable, __file__, "--child", "write", size, folder)[2].strip()
            for step in options.steps:
                own, own_peak = best(step, "ours", Path(folder), options.repeats)
                theirs_step = "harmony" if step in ("auto", "mapping") else step
                peer, peer_peak = best(theirs_step, "theirs", Path(folder), options.repeats)
                figures = f"{own:.3g} s | {peer:.3g} s | {peer / own:.1f}x | {own_peak:,.0f} MB | {peer_peak:,.0f} MB"
                print(f"| {shape} | {STEPS[step]} | {figures} |", flush=True)
    return print(f"\n--help: {min(process(*PHENOATLAS, '--help')[0] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
