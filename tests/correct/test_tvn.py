import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power
from sklearn.decomposition import PCA

from phenoatlas.correct.tvn import TVN
from phenoatlas.profiles.design import Roles, Selector
from phenoatlas.profiles.table import Profiles


def noise(*controls, treated=200, features=10):
    """Every batch has a centre and a covariance of its own; no treatment has an effect."""
    rng, blocks, rows = np.random.default_rng(0), [], []
    for batch, count in enumerate(controls):
        mixing = np.eye(features) + rng.normal(size=(features, features)) * 0.4 / np.sqrt(features)
        blocks.append(rng.normal(size=(count + treated, features)) @ mixing * (1 + batch) + rng.normal(size=features))
        rows += [(batch, "DMSO")] * count + [(batch, "drug")] * treated
    metadata = pd.DataFrame(rows, columns=["Metadata_Batch", "Metadata_Compound"])
    roles = Roles(batch="Metadata_Batch", control=Selector("Metadata_Compound", ("DMSO",)))
    return Profiles(np.vstack(blocks), tuple(map(str, range(features))), metadata, roles)


def test_a_fixed_ridge_gives_the_usual_recipe_up_to_a_rotation():
    profiles = noise(60, 80)
    values, control, batch = profiles.matrix.astype(float), profiles.design.control, profiles.design.batch
    values = (values - values[control].mean(0)) / values[control].std(0)
    values = PCA(whiten=True).fit(values[control]).transform(values)
    for rows in (batch == 0, batch == 1):
        controls = values[rows & control]
        values[rows] = (values[rows] - controls.mean(0)) @ fractional_matrix_power(
            np.cov(controls.T) + np.eye(10) / 2, -0.5
        )
    corrected = TVN(ridge=0.5).fit_transform(profiles).matrix
    assert_allclose(corrected @ corrected.T, values @ values.T, atol=1e-3)


@pytest.mark.parametrize("fitted", [3, 2])
def test_known_and_new_batches_get_the_same_centre_and_covariance(fitted):
    profiles = noise(1500, 1500, 1500, treated=1500)
    batch, treated = profiles.design.batch, ~profiles.design.control
    corrected = TVN().fit(profiles.take(np.flatnonzero(batch < fitted))).transform(profiles).matrix
    for number in range(3):
        assert_allclose(corrected[treated & (batch == number)].mean(0), 0, atol=0.15)
        assert_allclose(np.cov(corrected[treated & (batch == number)].T), np.eye(10), atol=0.2)


def test_with_few_controls_inactive_wells_still_look_like_them_unlike_under_a_fixed_ridge():
    profiles = noise(32, 32, 32, features=300)

    def contrast(step):
        length, control = np.linalg.norm(step.fit_transform(profiles).matrix, axis=1), profiles.design.control
        return length[~control].mean() / length[control].mean()

    assert contrast(TVN()) == pytest.approx(1, abs=0.07)
    assert contrast(TVN(ridge=0.5)) > 1.5


def test_a_batch_without_controls_is_named():
    corrected = TVN().fit_transform(noise(40, 0, 40))
    assert [(note.kind, note.items) for note in corrected.notes] == [("warning", ("1",))]
    assert np.isfinite(corrected.matrix).all()
