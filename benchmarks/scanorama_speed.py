"""Time Scanorama beside the scanorama package on simulated screens, each in a process of its own, with peak memory.

python benchmarks/scanorama_speed.py [--sizes small medium large] [--limit 150]

The peer runs `assemble` as Arevalo et al. did, with its approximate search, which is its faster one. It is stopped
at the limit, and the ratio is then a lower bound. Recall is the share of a sample's 20 true nearest wells in the
other batches that each side finds, by its own distance: Euclidean for ours, Manhattan for the peer's.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from speed import process

SIZES = {
    "small": dict(labs=3, plates_per_batch=1, compounds=352, features=300),
    "medium": dict(labs=3, plates_per_batch=7, compounds=704, features=1000),
    "large": dict(labs=5, plates_per_batch=21, compounds=3520, features=1000),
}
K, SAMPLE = 20, 100


def write_screen(size: str, path: str) -> None:
    import phenoatlas
    from phenoatlas.prepare.normalize import Normalize

    raw = phenoatlas.simulate(batches_per_lab=1, **SIZES[size]).profiles
    prepared = Normalize().fit_transform(raw)
    np.savez(path, matrix=prepared.matrix, batch=prepared.design.batch)
    print(f"{len(raw):,} x {len(raw.features):,}")


def ours(matrix: np.ndarray, batch: np.ndarray):
    import pandas as pd
    import scipy.sparse  # noqa: F401  (imports are not timed, on either side)

    from phenoatlas.correct.scanorama import Scanorama
    from phenoatlas.profiles.design import Roles
    from phenoatlas.profiles.table import Profiles

    names, metadata = tuple(map(str, range(matrix.shape[1]))), pd.DataFrame({"Metadata_Batch": batch})
    return lambda: Scanorama().fit_transform(Profiles(matrix, names, metadata, Roles(batch="Metadata_Batch")))


def theirs(matrix: np.ndarray, batch: np.ndarray):
    from scanorama import assemble

    return lambda: assemble([matrix[batch == number] for number in np.unique(batch)], verbose=0, batch_size=5000)


def run(side: str, path: str, limit: float) -> None:
    """Print the seconds taken, or minus the limit."""
    with np.load(path) as arrays:
        work = {"ours": ours, "theirs": theirs}[side](arrays["matrix"], arrays["batch"])

    def stop() -> None:
        print(-limit, flush=True)
        os._exit(0)

    timer = threading.Timer(limit, stop)
    timer.daemon = True
    if side == "theirs":
        timer.start()
    start = time.perf_counter()
    work()
    print(time.perf_counter() - start)


def recall(path: str) -> None:
    from scanorama import nn_approx
    from scipy.spatial.distance import cdist

    from phenoatlas.profiles.groups import unit
    from phenoatlas.search.neighbours import neighbours

    with np.load(path) as arrays:
        wells, first = unit(arrays["matrix"]), arrays["batch"] == 0
    rows = np.random.default_rng(0).choice(first.sum(), SAMPLE, replace=False)
    queries, reference = wells[first][rows], wells[~first]

    def listed(nearest: np.ndarray) -> set[tuple[int, int]]:
        return {(query, row) for query, found in enumerate(nearest.tolist()) for row in found}

    euclidean, manhattan = (
        listed(cdist(queries, reference, kind).argsort()[:, :K]) for kind in ("euclid", "cityblock")
    )
    own, peer = listed(neighbours(queries, reference, K).rows), nn_approx(queries, reference, K)
    shares = (own & euclidean, own & manhattan, peer & manhattan)
    print(" | ".join(f"{len(found) / (SAMPLE * K):.2f}" for found in shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    parser.add_argument("--limit", type=float, default=150, help="seconds after which the peer is stopped")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        job, *arguments = options.child
        if job in ("ours", "theirs"):
            return run(job, *arguments, options.limit)
        return {"write": write_screen, "recall": recall}[job](*arguments)

    def child(*arguments: object) -> tuple[str, float]:
        _, peak, output = process(sys.executable, __file__, "--limit", options.limit, "--child", *arguments)
        return output.strip().splitlines()[-1], peak

    recalls = "Our recall | Ours, of Manhattan's | Peer's recall"
    print(f"| Wells x features | Ours | Peer | Ratio | Our peak | Peer's peak | {recalls} |")
    print("|---" + "|--:" * 8 + "|")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "screen.npz")
            shape = child("write", size, path)[0]
            (own, own_peak), (peer, peer_peak) = (
                (float(text), peak) for text, peak in (child(side, path) for side in ("ours", "theirs"))
            )
            over = "over " if peer < 0 else ""
            times = f"{own:.3g} s | {over}{abs(peer):.3g} s | {over}{abs(peer) / own:.1f}x"
            print(
                f"| {shape} | {times} | {own_peak:,.0f} MB | {peer_peak:,.0f} MB | {child('recall', path)[0]} |",
                flush=True,
            )
    return None


if __name__ == "__main__":
    main()
