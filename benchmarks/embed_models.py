"""Score encoders and crop schemes on two real image sets and two simulated ones.

python benchmarks/embed_models.py [--models resnet18 dino] [--crops five] [--sets bbbc013 cpjump1 labs doses]

The real sets are read from PHENOATLAS_TEST_DATA/images. Everything takes about ten minutes on two cores.
"""

import argparse
import logging
import os
import tempfile
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import phenoatlas
from phenoatlas.prepare.quality import plate_quality, z_prime
from phenoatlas.profiles.groups import unit

IMAGES = Path(os.environ.get("PHENOATLAS_TEST_DATA", "../shared/data")) / "images"
SCRATCH = tempfile.TemporaryDirectory()
DESIGNS = {
    "labs": dict(labs=2, replicates=1, compounds=16, controls=5, positives=0, size=560, effect=0.6),
    "doses": dict(replicates=3, compounds=1, doses=(0.1, 0.25, 0.5, 1, 2, 5), controls=4, positives=2, size=448),
}


@cache
def simulated(name: str):
    return phenoatlas.simulate_images(Path(SCRATCH.name, name), nucleus_diameter=20, **DESIGNS[name])


def bbbc013(**options) -> dict[str, float]:
    """Z' as the atlas reports it and after correction; Spearman of dose with the way from one control to the other."""
    raw = phenoatlas.embed_images(
        IMAGES / "bbbc013/images",
        pattern="Channel{channel}-*-{row}-{column}.tif",
        channels="1=GFP,2=DNA",
        platemap=IMAGES / "bbbc013/1049_Metadata.csv",
        label="SBS_Doses",
        control="SBS_Controls=-1",
        positive="SBS_Controls=1",
        **options,
    )
    wells = phenoatlas.correct_profiles(raw)
    positive, negative = wells.matrix[wells.design.positive], wells.matrix[wells.design.control]
    along = wells.matrix @ (positive.mean(0) - negative.mean(0))
    spearman = spearmanr(along, wells.metadata["Metadata_SBS_Doses"].astype(float))[0]
    return {"Z' reported": plate_quality(raw)["z_prime"][0], "Z'": z_prime(positive, negative), "Spearman": spearman}


def cpjump1(**options) -> dict[str, float]:
    """How many of the two FK-866 wells are each other's best match, and their lead over the next best."""
    wells = phenoatlas.correct_profiles(phenoatlas.embed_images(IMAGES / "cpjump1/labels.csv", **options))
    treated = wells.take(np.flatnonzero(~wells.design.control))
    pair = np.flatnonzero(treated.metadata["Metadata_treatment"] == "FK-866")
    similarity = unit(treated.matrix)[pair] @ unit(treated.matrix).T
    lead = similarity[0, pair[1]] - np.delete(similarity, pair, 1).max(1)
    return {"FK-866 found": (lead > 0).sum(), "lead": lead.min()}


def labs(**options) -> dict[str, float]:
    """Mean average precision of an active compound's mechanism among the other lab's wells."""
    screen = simulated("labs")
    wells = phenoatlas.correct_profiles(phenoatlas.embed_images(screen.load_data, **options))
    truth = screen.truth.set_index("Metadata_Compound").loc[wells.metadata["Metadata_Compound"]]
    table = wells.to_pandas().assign(Metadata_Mechanism=truth["mechanism"].fillna("").to_numpy())
    found = phenoatlas.average_precision(
        phenoatlas.load(table),
        positives=phenoatlas.Pairs(same="Mechanism", different="Source"),
        negatives=phenoatlas.Pairs(different=["Mechanism", "Source"]),
    )
    return {"mAP across labs": found["average_precision"][truth["active"].to_numpy()].mean()}


def doses(**options) -> dict[str, float]:
    """As on bbbc013, but with every plate in an order of its own. Each well is scored on a line drawn without it."""
    wells = phenoatlas.correct_profiles(phenoatlas.embed_images(simulated("doses").load_data, **options))
    design, matrix = wells.design, wells.matrix
    series = matrix[dosed := (design.label >= 0) & ~design.positive]
    along = np.einsum("ij,ij->i", series, unit(series.sum(0) - series))
    spearman = spearmanr(along, wells.metadata[wells.roles.dose][dosed].astype(float))[0]
    return {"simulated Z'": z_prime(matrix[design.positive], matrix[design.control]), "simulated Spearman": spearman}


if __name__ == "__main__":
    sets = {score.__name__: score for score in (bbbc013, cpjump1, labs, doses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet18", "resnet18-each", "dino", "cellprofiler"])
    parser.add_argument("--crops", nargs="+", default=["five", "tiles"])
    parser.add_argument("--sets", nargs="+", default=list(sets), choices=sets)
    arguments = parser.parse_args()
    logging.getLogger("phenoatlas").setLevel(logging.ERROR)
    for model, crops in product(arguments.models, arguments.crops):
        if model != "cellprofiler" or crops == arguments.crops[0]:
            scores = pd.concat(pd.Series(sets[name](model=model, crops=crops)) for name in arguments.sets)
            print(f"{model}, {crops}:", "; ".join(f"{name} {value:.2f}" for name, value in scores.items()), flush=True)
