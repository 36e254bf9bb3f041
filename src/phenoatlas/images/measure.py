"""Measure each cell, under CellProfiler's names."""

from collections.abc import Mapping

import numpy as np
import pandas as pd


def measure(pixels: Mapping[str, np.ndarray], masks: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row a cell, with its label in `ObjectNumber`; no rows for an empty field. It scales across threads."""
    from cp_measure.featurizer import featurize, make_featurizer_config

    if not any(labels.any() for labels in masks.values()):
        return pd.DataFrame({"ObjectNumber": np.zeros(0, int)})
    config = make_featurizer_config(list(pixels), objects=list(masks), correlation_costes=False)
    image = np.stack(list(pixels.values())).clip(0, 1)
    values, names, rows = featurize(image[None], np.stack(list(masks.values())).astype(np.int32)[None], config)
    table = pd.DataFrame(values, pd.MultiIndex.from_tuples([row[1:] for row in rows]), map(_name, names))
    parts = [table.loc[kind].add_prefix(f"{kind}_") for kind in table.index.unique(0)]
    return pd.concat(parts, axis=1).copy().reset_index(names="ObjectNumber")


def _name(name: str) -> str:
    feature, *channels = name.split("__")
    if not channels:
        return f"AreaShape_{feature}"
    if feature.endswith("_256"):
        return "Texture_" + feature.replace("_", f"_{channels[0]}_", 1)
    return "_".join([feature, *channels])
