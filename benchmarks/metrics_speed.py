"""Time the metric panel beside scib-metrics on simulated screens, each side in a process of its own.

python benchmarks/metrics_speed.py [--wells 8000 40000] [--sides ours theirs] [--limit 200]

Both sides use Euclidean distance, search for their own neighbours and cluster once. Imports and a first run on a
few wells, which compiles the peer's Numba code (for minutes, the first time), are not timed.
"""

import argparse
import json
import logging
import os
import sys
import threading
import time
import warnings

import numpy as np
from speed import process

FEATURES, REPLICATES = 1000, 20
# In the order run. The first to need the neighbours pays for the search.
NAMES = ["ilisi", "clisi", "graph_connectivity", "nmi", "ari", "label_asw", "isolated_asw", "batch_asw", "pcr", "kbet"]


def screen(wells):
    """Treated wells from four labs, normalised; and the same after ComBat."""
    import phenoatlas
    from phenoatlas.correct.combat import ComBat
    from phenoatlas.prepare.normalize import Normalize

    plates = -(-wells // (4 * 352))
    design = dict(labs=4, batches_per_lab=1, plates_per_batch=plates, compounds=wells // REPLICATES, features=FEATURES)
    before = Normalize().fit_transform(phenoatlas.simulate(**design).profiles)
    before = before.take(np.flatnonzero(before.design.label >= 0)[:wells])
    return ComBat().fit_transform(before), before


def ours(after, before):
    from phenoatlas.metrics.panel import Panel
    from phenoatlas.metrics.registry import METRICS
    from phenoatlas.metrics.space import Scoring

    panel = Panel(after, Scoring(distance="euclidean", graph_neighbours=15))
    [(space, weights)] = panel.spaces(panel.take(after), panel.take(before))
    for name in NAMES:
        yield name, METRICS[name].measure(space, weights).values[0]


def theirs(after, before):
    import scib_metrics as scib
    from scib_metrics.nearest_neighbors import NeighborsResults
    from sklearn.neighbors import NearestNeighbors

    matrix, label, batch = after.matrix, after.design.label, after.design.batch
    # The peer accepts any search; scikit-learn's is exact, as ours is, and runs on BLAS.
    distances, rows = NearestNeighbors(n_neighbors=90, algorithm="brute").fit(matrix).kneighbors(matrix)
    found = NeighborsResults(rows, distances)
    yield "ilisi", scib.ilisi_knn(found, batch)
    yield "clisi", scib.clisi_knn(found, label)
    yield "graph_connectivity", scib.graph_connectivity(found.subset_neighbors(15), label)
    yield from scib.nmi_ari_cluster_labels_leiden(found.subset_neighbors(15), label, optimize_resolution=False).items()
    yield "label_asw", scib.silhouette_label(matrix, label)
    yield "isolated_asw", scib.isolated_labels(matrix, label, batch)
    yield "batch_asw", scib.silhouette_batch(matrix, label, batch)
    yield "pcr", scib.pcr_comparison(before.matrix, matrix, batch, categorical=True)
    yield "kbet", scib.kbet_per_label(found.subset_neighbors(50), batch, label)


def child(side, wells, limit):
    logging.disable()
    warnings.simplefilter("ignore")
    run = ours if side == "ours" else theirs
    list(run(*screen(1100)))
    tables, results = screen(wells), {}
    began = last = time.perf_counter()

    def finish():
        print(json.dumps([results, time.perf_counter() - began]), flush=True)
        os._exit(0)

    timer = threading.Timer(limit, finish)
    timer.daemon = True
    timer.start()
    for name, value in run(*tables):
        results[name] = float(value), time.perf_counter() - last
        last = time.perf_counter()
    finish()


def report(wells, sides, runs):
    results, totals = zip(*(json.loads(output.splitlines()[-1]) for _, _, output in runs), strict=True)
    stopped = [len(found) < len(NAMES) for found in results]

    def row(title, cells):
        print(f"| {title} | {' | '.join(cells)} |", flush=True)

    print()
    row(f"{wells:,} x {FEATURES:,}", [f"{side}: value | seconds" for side in sides])
    print("|---|" + "--:|--:|" * len(sides))
    for name in NAMES:
        row(name, ["{:.4f} | {:.2f}".format(*found[name]) if name in found else "| " for found in results])
    row("All", [f"| {'stopped at ' * cut}{total:.1f}" for total, cut in zip(totals, stopped, strict=True)])
    row("Peak memory", [f"| {memory:,.0f} MB" for _, memory, _ in runs])
    if sides == ["ours", "theirs"] and not stopped[0]:
        own, peer = (total - found.get("kbet", (0, 0))[1] for total, found in zip(totals, results, strict=True))
        ratio = f"{'Over ' * stopped[1]}{totals[1] / totals[0]:.1f}x"
        print(f"\n{ratio}; {peer / own:.1f}x without kBET, which the two define differently.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--wells", nargs="+", type=int, default=[8000, 40_000])
    parser.add_argument("--sides", nargs="+", default=["ours", "theirs"], choices=["ours", "theirs"])
    parser.add_argument("--limit", type=float, default=200, help="seconds after which a side is stopped")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options.sides[0], options.wells[0], options.limit)
    for wells in options.wells:
        command = [sys.executable, __file__, "--child", "--wells", wells, "--limit", options.limit, "--sides"]
        report(wells, options.sides, [process(*command, side) for side in options.sides])


if __name__ == "__main__":
    main()
