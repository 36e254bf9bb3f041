"""Which measured features and channels two perturbations move in the same way."""

import numpy as np

FEATURES_NAMED, CHANNELS_NAMED = 3, 2
_GEOMETRY = ("AreaShape", "Neighbors", "ObjectSkeleton")


def channels_of(features: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The channels in names such as `Cells_Texture_Entropy_DNA_3`, and each feature's share in each."""
    words = [name.split("_") for name in features.tolist()]
    shape = [any(word in _GEOMETRY for word in name[1:2]) for name in words]
    named = {name[3] for name, geometric in zip(words, shape, strict=True) if len(name) > 3 and not geometric}
    channels = sorted(name for name in named if name[:1].isalpha())
    has = [
        [*(not geometric and c in name for c in channels), geometric]
        for name, geometric in zip(words, shape, strict=True)
    ]
    shares = np.array(has, np.float32)
    return [*channels, "shape"], shares / shares.sum(1, keepdims=True).clip(1)


def drivers(first: np.ndarray, second: np.ndarray, features: np.ndarray) -> dict[str, np.ndarray]:
    """For each pair of rows, the features with the largest product, and the channels' shares of the dot product."""
    products = np.multiply(first, second, dtype=np.float32)
    channels, shares = channels_of(features)
    totals = (products @ shares).clip(0)
    totals /= totals.sum(1, keepdims=True).clip(1e-30)
    leading = [
        "; ".join(f"{channels[c]} {row[c]:.0%}" for c in order if row[c] >= 0.01)
        for row, order in zip(totals.tolist(), np.argsort(-totals)[:, :CHANNELS_NAMED].tolist(), strict=True)
    ]
    pairs, text = np.arange(len(products)), np.full(len(products), "", object)
    for place in range(FEATURES_NAMED):
        best = products.argmax(1)
        words = "; " * bool(place) + features[best].astype(object) + np.where(first[pairs, best] > 0, " up", " down")
        text += np.where(products[pairs, best] > 0, words, "")
        products[pairs, best] = 0
    return {"shared_features": text} | ({"shared_channels": np.array(leading, object)} if shares.any() else {})
