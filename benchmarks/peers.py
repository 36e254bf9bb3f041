"""The peers, called as their own docs advise, on a pandas frame of a simulated screen."""

import tempfile

import numpy as np
import pandas as pd

LABEL, BATCH, PLATE = "Metadata_Compound", "Metadata_Source", "Metadata_Plate"
CONTROLS = f"{LABEL} == 'DMSO'"
RULES = ["drop_na_columns", "variance_threshold", "frequency_threshold", "blocklist", "correlation_threshold"]


def features(frame: pd.DataFrame) -> list[str]:
    return [column for column in frame if not column.startswith("Metadata_")]


def normalize_and_select(frame: pd.DataFrame) -> pd.DataFrame:
    from pycytominer import feature_select, normalize

    names = features(frame)
    plates = [normalize(plate, names, samples=CONTROLS, method="mad_robustize") for _, plate in frame.groupby(PLATE)]
    return feature_select(pd.concat(plates, ignore_index=True), names, operation=RULES)


def prepare(frame: pd.DataFrame) -> pd.DataFrame:
    from pycytominer import normalize

    frame = normalize_and_select(frame)
    return normalize(frame, features(frame), samples=CONTROLS, method="spherize")


def harmony(frame: pd.DataFrame) -> pd.DataFrame:
    from harmonypy import run_harmony

    names = features(frame)
    corrected = run_harmony(frame[names].to_numpy(np.float32), frame[[BATCH]], BATCH, verbose=False).Z_corr
    return pd.concat([frame.drop(columns=names), pd.DataFrame(corrected, columns=names)], axis=1)


def hits(frame: pd.DataFrame) -> pd.DataFrame:
    """Replicates against the controls on their plate. Controls get labels of their own, so they form no pairs."""
    from copairs.map import average_precision, mean_average_precision

    control = (frame[LABEL] == "DMSO").to_numpy()
    label = np.where(control, -1 - np.arange(len(frame)), pd.factorize(frame[LABEL])[0])
    metadata = frame[[LABEL]].assign(label=label, plate=pd.factorize(frame[PLATE])[0], control=control)
    matrix = np.ascontiguousarray(frame[features(frame)].to_numpy(np.float32))
    wells = average_precision(metadata, matrix, ["label"], [], ["plate"], ["control"], progress_bar=False)
    with tempfile.TemporaryDirectory() as cache:
        return mean_average_precision(wells[~control], [LABEL], 10_000, 0.05, 0, progress_bar=False, cache_dir=cache)


if __name__ == "__main__":
    import sys

    hits(harmony(normalize_and_select(pd.read_parquet(sys.argv[1])))).drop(columns="indices").to_parquet(sys.argv[2])
