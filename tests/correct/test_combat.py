from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from phenoatlas.correct.combat import ComBat
from phenoatlas.datasets.simulate import simulate
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.table import Profiles


def table(matrix, batch):
    metadata = pd.DataFrame({"Metadata_Batch": batch})
    return Profiles(matrix, tuple(map(str, range(matrix.shape[1]))), metadata, Roles(batch="Metadata_Batch"))


def noise(*sizes, features=30, seed=0):
    rng, batch = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    shift, log_gain = rng.normal(size=(2, len(sizes), features))[:, batch]
    return table(rng.normal(size=shift.shape) * np.exp(0.3 * log_gain) + shift, batch)


def ours(profiles):
    return ComBat().fit_transform(profiles).matrix


def peer(profiles):
    batch = pd.DataFrame({"batch": pd.Categorical(profiles.design.batch)}, index=map(str, range(len(profiles))))
    return scanpy.pp.combat(anndata.AnnData(profiles.matrix.astype(float), obs=batch), inplace=False)


@pytest.fixture(scope="module")
def screen():
    return simulate(features=120, nonlinear_effect=0, plate_effect=0, position_effect=0)


def test_agrees_with_scanpy_on_raw_profiles(screen):
    assert_allclose(ours(screen.profiles), peer(screen.profiles), rtol=1e-5, atol=1e-5)


def test_agrees_with_scanpy_where_the_priors_matter():
    profiles = noise(2, 3, 5, 8, 40)
    assert_allclose(ours(profiles), peer(profiles), atol=1e-4)


@pytest.mark.parametrize("name", ["jump_moa_2sources", "jump_moa_3batches"])
def test_agrees_with_scanpy_on_real_profiles(real, name):
    frame = pd.read_parquet(real / "jump_moa" / f"{name}.parquet")
    profiles = table(frame.filter(regex="^(?!Metadata_)").to_numpy(), frame["Metadata_Batch"])
    sd = profiles.matrix.std(0)
    assert_allclose(ours(profiles) / sd, peer(profiles) / sd, rtol=1e-5, atol=1e-5)


def test_the_sign_of_the_features_does_not_matter_as_it_does_to_scanpy():
    # scanpy's stopping rule divides by a signed shift, so it overlooks the negative ones.
    tables = [noise(3, 4, 5, features=6, seed=seed) for seed in range(5)]

    def asymmetry(correct):
        return max(np.abs(correct(each) + correct(each.with_matrix(-each.matrix))).max() for each in tables)

    assert asymmetry(ours) == 0
    assert asymmetry(peer) > 1e-6


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_constant_features_stay_and_do_not_move_the_others_as_they_do_in_scanpy():
    profiles = noise(10, 12, 14)
    padded = table(np.pad(profiles.matrix, [(0, 0), (0, 10)]), profiles.design.batch)
    assert np.abs(peer(padded)[:, :30] - peer(profiles)).max() > 0.05
    padded.matrix[:, 35:] = 0.1
    assert_allclose(ours(padded)[:, :30], ours(profiles), atol=1e-6)
    assert_array_equal(ours(padded)[:, 30:], padded.matrix[:, 30:])


def test_removes_a_planted_batch_effect_and_keeps_the_biology(screen):
    clean = simulate(features=120, batch_effect=0, nonlinear_effect=0, plate_effect=0, position_effect=0).profiles
    by_batch = replace(screen.profiles, roles=Roles(batch="Metadata_Batch"))

    def likeness(matrix):
        return np.median(np.corrcoef(matrix.T, clean.matrix.T).diagonal(120))

    assert likeness(by_batch.matrix) < 0.9
    assert likeness(ours(by_batch)) > 0.99


def test_a_large_offset_costs_no_precision():
    profiles = noise(300, 300)
    assert_allclose(ours(profiles.with_matrix(profiles.matrix + 1e4)) - 1e4, ours(profiles), atol=5e-3)


def test_one_batch_is_unchanged():
    profiles = noise(20)
    assert_array_equal(ours(profiles), profiles.matrix)


def test_a_batch_of_one_well_is_unchanged_and_does_not_move_the_others():
    profiles = noise(20, 20, 1)
    assert_array_equal(ours(profiles)[40], profiles.matrix[40])
    assert_allclose(ours(profiles)[:40], ours(profiles.take(np.arange(40))), atol=1e-6)


def test_known_batches_keep_their_parameters_and_new_ones_get_their_own():
    profiles = noise(400, 400, 400)
    seen, mixed = profiles.take(np.arange(400, 1200)), profiles.take(np.r_[1199, :400])
    step = ComBat()
    reference, mapped = step.fit_transform(seen).matrix, step.transform(mixed).matrix
    assert_array_equal(mapped[0], reference[-1])
    assert_allclose(mapped[1:].mean(0), reference.mean(0), atol=0.03)
    assert_allclose(mapped[1:].std(0), reference.std(0), rtol=0.03)
    assert not any(value.dtype.hasobject for value in step.state.values())


@given(
    sizes=st.lists(st.integers(1, 6), min_size=1, max_size=12),
    features=st.integers(1, 6),
    zeros=st.sampled_from([0, 0.5, 0.9, 1]),
    seed=st.integers(0, 99),
)
def test_any_design_gives_finite_values_whatever_the_row_order(sizes, features, zeros, seed):
    profiles, rng = noise(*sizes, features=features, seed=seed), np.random.default_rng(seed)
    profiles.matrix[rng.random(len(profiles)) < zeros] = 0
    profiles.matrix.flags.writeable = False
    step, shuffle = ComBat(), rng.permutation(len(profiles))
    corrected = step.fit_transform(profiles).matrix
    assert np.isfinite(corrected).all()
    assert_allclose(ours(profiles.take(shuffle)), corrected[shuffle], rtol=1e-5, atol=1e-5)
    assert np.isfinite(step.transform(table(profiles.matrix, -1 - profiles.design.batch)).matrix).all()
