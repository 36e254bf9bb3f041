"""Time `measure` beside cp_measure's compiled featurizer on real 1080 x 1080 five-channel fields, with peak memory.

python benchmarks/cellprofiler_speed.py [--fields 4] [--repeats 3] [--threads 1 2]
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from speed import process

DATA = Path(os.environ.get("PHENOATLAS_TEST_DATA", "../shared/data")) / "images" / "cpjump1"
CHANNELS = {"Mito": 1, "AGP": 2, "RNA": 3, "ER": 4, "DNA": 5}


def fastest(work: Callable[[], object], repeats: int) -> float:
    """The first run, which loads or compiles the kernels, is not counted."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def run(side: str, count: int, repeats: int) -> dict[str, float]:
    import cellprofiler_peer as peer
    import numpy as np
    import tifffile

    from phenoatlas.images.measure import measure
    from phenoatlas.images.segment import count_cells, segment
    from phenoatlas.profiles.blocks import parallel

    images = [
        {c: tifffile.imread(str(path).replace("-ch1", f"-ch{n}")) / np.float32(65535) for c, n in CHANNELS.items()}
        for path in sorted(DATA.glob("*/*-ch1*"))[:count]
    ]
    fields = [(pixels, segment(pixels)) for pixels in images]
    if side == "agreement":
        worst = 0.0
        for field in fields:
            ours, theirs = measure(*field), peer.table(*field)
            shared = ours.columns.intersection(theirs.columns)
            ours, theirs = ours[shared].to_numpy(), theirs[shared].to_numpy()
            assert (np.isnan(ours) == np.isnan(theirs)).all()
            worst = max(worst, np.nanmax(np.abs(ours - theirs) / (np.abs(theirs) + 1e-6)))
        return dict(columns=len(shared), cells=sum(int(masks["Cells"].max()) for _, masks in fields), worst=worst)
    jobs = {
        "measure": lambda: parallel(lambda field: measure(*field), fields),
        "segment": lambda: parallel(segment, images),
        "count": lambda: parallel(count_cells, [pixels["DNA"] for pixels in images]),
    }
    jobs = jobs if side == "ours" else {"measure": lambda: peer.featurize(fields)}
    return {name: fastest(job, repeats) / len(fields) for name, job in jobs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=4, choices=range(1, 6))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"No real images in {DATA}; set PHENOATLAS_TEST_DATA.")
    if options.side:
        print(json.dumps(run(options.side, options.fields, options.repeats)))
        return

    def child(side: str) -> tuple[dict[str, float], float]:
        _, peak, output = process(sys.executable, __file__, *sys.argv[1:], "--side", side)
        return json.loads(output.splitlines()[-1]), peak

    # This also compiles both sides' kernels, which would otherwise count towards peak memory.
    print("{cells} cells, {columns} columns; largest relative difference {worst:.0e}".format(**child("agreement")[0]))
    print("\n| Threads | `measure` | cp_measure | Speed-up | Peak MB | cp_measure's | `segment` | `count_cells` |")
    print("|--:" * 8 + "|")
    for threads in options.threads:
        os.environ.update(OMP_NUM_THREADS=str(threads), NUMBA_NUM_THREADS=str(threads))
        (ours, peak), (theirs, their_peak) = child("ours"), child("theirs")
        print(
            f"| {threads} | {ours['measure']:.2f} s | {theirs['measure']:.2f} s "
            f"| {theirs['measure'] / ours['measure']:.1f}x | {peak:,.0f} | {their_peak:,.0f} "
            f"| {ours['segment']:.2f} s | {1000 * ours['count']:.0f} ms |"
        )


if __name__ == "__main__":
    main()
