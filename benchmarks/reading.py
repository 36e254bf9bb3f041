"""Time reading, aggregating and writing against pandas and pycytominer.

    python benchmarks/reading.py [--case TEXT] [--repeats N] [--folder DIR]

Each run is a fresh process. Time is the call alone, the best of the repeats; memory is the process's peak.
"""

import argparse
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from phenoatlas.profiles.read import read_profiles
from phenoatlas.profiles.wells import well_name
from phenoatlas.profiles.write import write_profiles

COMPARTMENTS = ("Cells", "Cytoplasm", "Nuclei")
PLACE = ["Metadata_Plate", "Metadata_Well"]
WELLS = np.array([well_name(*place) for place in np.ndindex(16, 24)], object)


def table(plates, features, cells=1, wells=384):
    names = [f"{COMPARTMENTS[number % 3]}_Texture_{number}" for number in range(features)]
    rows = np.arange(plates * wells * cells) // cells
    place = pd.DataFrame({PLACE[0]: [f"plate_{row // wells:03d}" for row in rows], PLACE[1]: WELLS[rows % wells]})
    values = np.random.default_rng(0).standard_normal((len(rows), features), np.float32)
    return pd.concat([place, pd.DataFrame(values, columns=names)], axis=1)


def cell_table(cells):
    frame = table(1, 1500, cells, wells=96)
    return frame.assign(Metadata_ImageNumber=np.arange(len(frame)) // cells + 1, Metadata_ObjectNumber=frame.index + 1)


def make_plates(path):
    path.mkdir()
    for name, plate in table(200, 1000).groupby(PLACE[0]):
        plate.to_parquet(path / f"{name}.parquet", index=False)


def make_text(path, plates, features, extension):
    path.mkdir()
    for name, plate in table(plates, features).groupby(PLACE[0]):
        write_profiles(read_profiles(plate), path / f"{name}{extension}")


def make_sqlite(path):
    cells = cell_table(400).rename(
        columns={"Metadata_ImageNumber": "ImageNumber", "Metadata_ObjectNumber": "ObjectNumber"}
    )
    cells["TableNumber"], cells["Metadata_Site"] = "table", 1
    with closing(sqlite3.connect(path)) as database:
        links = ["TableNumber", "ImageNumber"]
        cells[[*links, *PLACE, "Metadata_Site"]].drop_duplicates().to_sql("Image", database, index=False)
        for name in COMPARTMENTS:
            objects = cells[[*links, "ObjectNumber", *cells.filter(like=f"{name}_")]]
            objects.to_sql(name, database, index=False, chunksize=2000)
            database.execute(f"CREATE INDEX {name}_images ON {name} (TableNumber, ImageNumber, ObjectNumber)")


def pandas_folder(read):
    return lambda path: pd.concat([read(file) for file in sorted(path.iterdir())], ignore_index=True)


def pycytominer_table(path):
    return sys.modules["pycytominer"].aggregate(pd.read_parquet(path), strata=PLACE)


def pycytominer_sqlite(path):
    return sys.modules["pycytominer.cyto_utils.cells"].SingleCells(f"sqlite:///{path}").aggregate_profiles()


# Each case: its input's name, what makes the input, and the peer.
READS = {
    "Parquet, 76,800 x 1,000": ("one.parquet", lambda path: table(200, 1000).to_parquet(path), pd.read_parquet),
    "Parquet, 384 x 300": ("small.parquet", lambda path: table(1, 300).to_parquet(path), pd.read_parquet),
    "200 Parquet plates of 384 x 1,000": ("plates", make_plates, pandas_folder(pd.read_parquet)),
    "CSV, 15,360 x 1,000": ("one.csv", lambda path: write_profiles(read_profiles(table(40, 1000)), path), pd.read_csv),
    "8 CSV plates of 384 x 4,762": ("csv", lambda path: make_text(path, 8, 4762, ".csv"), pandas_folder(pd.read_csv)),
    "8 CSV.gz plates of 384 x 4,762": (
        "gz",
        lambda path: make_text(path, 8, 4762, ".csv.gz"),
        pandas_folder(pd.read_csv),
    ),
    "Cells in Parquet, 76,800 x 1,500": (
        "cells.parquet",
        lambda path: cell_table(800).to_parquet(path),
        pycytominer_table,
    ),
    "Cells in SQLite, 38,400 x 1,500": ("cells.sqlite", make_sqlite, pycytominer_sqlite),
}
WRITES = {"Write Parquet, 76,800 x 1,000": (200, ".parquet"), "Write CSV.gz, 1,536 x 1,000": (4, ".csv.gz")}


def peak_megabytes():
    # Linux carries ru_maxrss over from the parent process, so its own figure is read where there is one.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def run_one(case, ours, folder):
    if case in READS:
        name, _, peer = READS[case]
        if "Cells" in case and not ours:
            import pycytominer.cyto_utils.cells  # noqa: F401
        work, argument = read_profiles if ours else peer, folder / name
    else:
        plates, extension = WRITES[case]
        data, argument = table(plates, 1000), folder / f"written{extension}"
        data = read_profiles(data) if ours else data
        argument.unlink(missing_ok=True)
        peer = None if ours else data.to_parquet if extension == ".parquet" else data.to_csv
        work = peer or (lambda path: write_profiles(data, path))
    start = time.perf_counter()
    work(argument)
    print(time.perf_counter() - start, peak_megabytes() if case in READS else 0)


def compare(case, folder, repeats):
    if case in READS and not (path := folder / READS[case][0]).exists():
        READS[case][1](path)
    runs = {"ours": [], "peer": []}
    for _ in range(repeats):
        for side, results in runs.items():
            command = [sys.executable, __file__, "--case", case, "--folder", folder, "--side", side]
            results.append(tuple(map(float, subprocess.check_output(command, text=True).split())))
    (ours, our_peak), (peer, peer_peak) = min(runs["ours"]), min(runs["peer"])
    memory = f"{our_peak:,.0f} | {peer_peak:,.0f}" if our_peak else " | "
    print(f"| {case} | {ours:.2f} | {peer:.2f} | {peer / ours:.1f}x | {memory} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", default="", help="only the cases whose name has this text")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the inputs here, and use those already there")
    parser.add_argument("--side", choices=["ours", "peer"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        run_one(options.case, options.side == "ours", options.folder)
        return
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    print("| Case | phenoatlas (s) | Peer (s) | Speed-up | phenoatlas (MB) | Peer (MB) |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        for case in [*READS, *WRITES]:
            if options.case in case:
                compare(case, folder, options.repeats)


if __name__ == "__main__":
    main()
