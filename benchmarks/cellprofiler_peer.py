"""Plain use of cp_measure for the features that `measure` gives, and its columns under CellProfiler's names."""

import numpy as np
import pandas as pd


def featurize(fields: list[tuple[dict, dict]]) -> tuple:
    """All the fields in one batch, which is cp_measure's quickest way."""
    from cp_measure.featurizer import featurize, make_featurizer_config

    channels, kinds = sorted(fields[0][0]), list(fields[0][1])
    config = make_featurizer_config(
        channels,
        objects=kinds,
        sizeshape_params=dict(new_features=False),
        radial_distribution_params=dict(include_bin_number=False),
        correlation_costes=False,
        # These two give CellProfiler's numbers.
        zernike_params=dict(legacy_boundary=True),
        correlation_rwc_params=dict(rank_scope="object_set"),
    )
    image = np.array([[pixels[name] for name in channels] for pixels, _ in fields])
    return featurize(image, np.array([[masks[kind] for kind in kinds] for _, masks in fields]), config)


def cellprofiler_name(name: str) -> str:
    feature, *channels = name.split("__")
    if not channels:
        return f"AreaShape_{feature}"
    if feature.endswith("_256"):
        return "Texture_" + feature.replace("_", f"_{channels[0]}_", 1)
    if feature.startswith("RadialDistribution"):
        return f"{feature[:-5]}_{channels[0]}{feature[-5:]}"
    if len(channels) == 2 and feature[-1] in "12":
        return "_".join([feature[:-2], *channels[:: 1 if feature[-1] == "1" else -1]])
    return "_".join([feature.replace("Pearson", "Correlation"), *channels])


def table(pixels: dict, masks: dict) -> pd.DataFrame:
    """A row a label, for masks in which a cell's parts share theirs."""
    values, names, rows = featurize([(pixels, masks)])
    found = pd.DataFrame(values, pd.MultiIndex.from_tuples([row[1:] for row in rows]), map(cellprofiler_name, names))
    return pd.concat([found.loc[kind].add_prefix(f"{kind}_") for kind in masks], axis=1)
