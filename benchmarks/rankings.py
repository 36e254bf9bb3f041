"""Rank the methods on the real screens and the five simulated scenarios, and print the tables of docs/rankings.md.

python benchmarks/rankings.py [--methods auto] [--protocols default preprint] [--screens cpjump1 "scenario 2"]

What is run replaces its rows in rankings.csv, and the tables are printed from that file. So `--methods auto` renews
one method, and `--protocols` with no name only prints.
"""

import argparse
import logging
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import phenoatlas
from phenoatlas.compare.protocols import PROTOCOLS
from phenoatlas.compare.run import compare_methods

RESULTS = Path(__file__).with_name("rankings.csv")
DATA = Path(os.environ.get("PHENOATLAS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")) / "profiles"
KEYS = ["protocol", "screen", "method"]
METRICS = ["cross_batch_map", "overall", "batch_score", "biology_score"]
SCALES = {1: 0.25, 2: 0.15, 3: 0.01, 4: 0.1, 5: 0.01}


def cpjump1():
    """Its plates stand for batches, and its two time points are kept apart."""
    wells = phenoatlas.load(DATA / "cpjump1").to_pandas()
    plates = pd.read_csv(DATA / "cpjump1/metadata/experiment-metadata.tsv", sep="\t")
    hours = plates.drop_duplicates("Assay_Plate_Barcode").set_index("Assay_Plate_Barcode")["Time"]
    return phenoatlas.load(wells.assign(Metadata_Time=wells["Metadata_Plate"].map(hours)), within="Time")


def scenario(number):
    return phenoatlas.simulate(scenario=number, scale=SCALES[number], features=100).profiles


SCREENS = {
    "3 batches": partial(phenoatlas.load, DATA / "jump_moa/jump_moa_3batches.parquet", label="Compound"),
    "2 sources": partial(phenoatlas.load, DATA / "jump_moa/jump_moa_2sources.parquet", label="Compound"),
    "cpjump1": cpjump1,
    **{f"scenario {number}": partial(scenario, number) for number in SCALES},
}


def run(protocol, name, methods):
    with tempfile.TemporaryDirectory() as folder:
        found = compare_methods(SCREENS[name](), folder, methods=methods, protocol=protocol, maps="none")
    for method, _, reason in found.skipped.query("metric == 'all' and method not in ['desc', 'scvi']").to_numpy():
        print(f"{name}: {method} did not run. {reason}", file=sys.stderr)
    scores = found.scores.pivot(index="method", columns="metric", values="value").reindex(columns=METRICS)
    gains = found.ranking.set_index("method")[["gain_low", "gain_high"]].astype(float)
    return scores.join(gains).round(4).reset_index().assign(protocol=protocol, screen=name).set_index(KEYS)


def record(new):
    old = pd.read_csv(RESULTS, index_col=KEYS) if RESULTS.exists() else new
    baseline = (*new.index[0][:2], PROTOCOLS[new.index[0][0]].baseline)
    if baseline in old.index and abs(old["cross_batch_map"][baseline] - new["cross_batch_map"][baseline]) > 0.002:
        print(f"{baseline[1]}: the baseline has moved, so run the other methods again too.", file=sys.stderr)
    pd.concat([old[~old.index.isin(new.index)], new]).sort_index().to_csv(RESULTS)


def print_table(results, metric):
    """The best in bold. For retrieval, + and - mark a difference from the baseline whose interval leaves out 0."""
    values = results[metric].unstack("screen").dropna(how="all")
    values = values[[name for name in SCREENS if name in values]]
    ranks = values.rank(ascending=False).mean(axis=1).sort_values(kind="stable")
    print("| Method | " + " | ".join(values) + " | Mean rank |\n|---|" + "--:|" * (values.shape[1] + 1))
    for method, rank in ranks.items():
        cells = []
        for name, value in values.loc[method].items():
            cell = "" if pd.isna(value) else f"**{value:.3f}**" if value == values[name].max() else f"{value:.3f}"
            if cell and metric == "cross_batch_map":
                low, high = results.loc[(name, method), ["gain_low", "gain_high"]]
                cell += " +" * (low > 0) + " -" * (high < 0)
            cells.append(cell)
        print(f"| {method} | " + " | ".join(cells) + f" | {rank:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--methods", default="quick", help="as for `phenoatlas compare`; `all` takes far longer")
    parser.add_argument("--protocols", nargs="*", default=["default"], choices=PROTOCOLS)
    parser.add_argument("--screens", nargs="+", default=list(SCREENS), choices=SCREENS)
    options = parser.parse_args()
    logging.disable()
    for protocol in options.protocols:
        for name in options.screens:
            if name.startswith("scenario") or DATA.is_dir():
                record(run(protocol, name, options.methods))
            else:
                print(f"{name}: no real data in {DATA}; set PHENOATLAS_TEST_DATA.", file=sys.stderr)
    results = pd.read_csv(RESULTS, index_col=KEYS)
    for protocol in results.index.unique("protocol"):
        for metric in METRICS[:2]:
            print(f"\n{metric}, {protocol} protocol\n")
            print_table(results.loc[protocol], metric)


if __name__ == "__main__":
    main()
