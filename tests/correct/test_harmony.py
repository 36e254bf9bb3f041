from dataclasses import replace

import harmonypy
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax, xlogy
from scipy.stats import norm, rankdata
from threadpoolctl import threadpool_limits

from phenoatlas.correct import harmony, soft_clusters
from phenoatlas.correct.harmony import FLAVOURS, Harmony
from phenoatlas.datasets.simulate import simulate
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.table import Profiles

each_flavour = pytest.mark.parametrize("flavour", FLAVOURS)


def table(matrix, batch):
    metadata = pd.DataFrame({"Metadata_Batch": batch})
    return Profiles(matrix, tuple(map(str, range(matrix.shape[1]))), metadata, Roles(batch="Metadata_Batch"))


def planted(*sizes, features=20, seed=0):
    """Four phenotypes, each moved its own way by each batch; also the wells before that, and their phenotypes."""
    rng, batch = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    phenotype = rng.integers(4, size=len(batch))
    clean = rng.normal(0, 2, (4, features))[phenotype] + rng.normal(0, 0.7, (len(batch), features))
    return table(clean + rng.normal(0, 0.6, (len(sizes), 4, features))[batch, phenotype], batch), clean, phenotype


def batch_effect(matrix, batch, phenotype):
    """How far the batches' means of a phenotype lie apart."""
    return pd.DataFrame(matrix).groupby([phenotype, batch]).mean().groupby(level=0).std().mean(axis=None)


def ours(profiles, **options):
    return Harmony(**options).fit_transform(profiles).matrix


def peer(profiles, **options):
    batch = pd.DataFrame({"batch": profiles.design.batch_names[profiles.design.batch]})
    return harmonypy.run_harmony(profiles.matrix, batch, "batch", verbose=False, **options).Z_corr


def correlations(one, other):
    return np.corrcoef(one.T, other.T).diagonal(one.shape[1])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def assert_agrees_with_harmonypy(profiles):
    result, expected, reseeded = ours(profiles), peer(profiles), peer(profiles, random_state=1)
    assert correlations(result, expected).min() >= 0.95
    # The corrections themselves depend on the seed, so harmonypy's agreement with itself sets the bar.
    change, target, bar = (matrix - profiles.matrix for matrix in (result, expected, reseeded))
    assert np.median(correlations(change, target)) > max(0.6, np.median(correlations(bar, target)) - 0.05)
    assert np.linalg.norm(change) == pytest.approx(np.linalg.norm(target), rel=0.15)


@pytest.fixture(scope="module")
def screen():
    profiles = simulate(features=80).profiles
    return profiles.with_matrix((profiles.matrix - profiles.matrix.mean(0)) / profiles.matrix.std(0))


@pytest.mark.parametrize("batch", ["Metadata_Source", "Metadata_Plate"])
def test_agrees_with_harmonypy_on_a_simulated_screen(screen, batch):
    assert_agrees_with_harmonypy(replace(screen, roles=replace(screen.roles, batch=batch)))


@pytest.mark.parametrize(("name", "batch"), [("2sources", "Metadata_Source"), ("3batches", "Metadata_Batch")])
def test_agrees_with_harmonypy_on_real_profiles(real, name, batch):
    frame = pd.read_parquet(real / "jump_moa" / f"jump_moa_{name}.parquet")
    ranks = rankdata(frame.filter(regex="^(?!Metadata_)"), axis=0)
    assert_agrees_with_harmonypy(table(norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)), frame[batch]))


@pytest.mark.parametrize("clusters", [1, 4])
def test_matches_harmonypy_closely_where_chance_cannot_change_the_clusters(clusters):
    profiles = planted(500, 200, 40, 3, 1, features=60)[0]
    assert_allclose(ours(profiles, clusters=clusters), peer(profiles, nclust=clusters), atol=1e-3)


def plain_correction(wells, batches, shares, sizes, sums):
    """Each cluster's ridge regression, with a reference's sizes and sums counted in the intercept."""
    design, corrected = np.c_[np.ones(len(wells)), batches], wells.copy()
    for share, size, total in zip(shares.T, sizes, sums, strict=True):
        weighted = design.T * share
        right = weighted @ wells
        right[0] += total
        corrected -= weighted[1:].T @ np.linalg.solve(weighted @ design + np.diag([size, *batches.max(0)]), right)[1:]
    return corrected


def plain_paper(wells, batches, centroids, theta):
    def crowding(shares, batches):
        return (batches.T @ shares + 1) / (np.outer(proportions, shares.sum(0)) + 1)

    def objective():
        penalty = theta * shares * (batches @ np.log(crowding(shares, batches)))
        return (shares * distances + 0.1 * xlogy(shares, shares) + 0.1 * penalty).sum()

    rng, corrected, proportions = np.random.default_rng(0), wells, batches.mean(0)
    distances = 2 - 2 * unit(wells) @ centroids.T
    shares = softmax(-distances / 0.1, axis=1)
    history = [objective()]
    for _ in range(20):
        before = history[-1]
        for step in range(20):
            distances = 2 - 2 * unit(corrected) @ unit(shares.T @ unit(corrected)).T
            for block in np.array_split(rng.permutation(len(wells)), 20):
                shares[block] = 0
                penalty = theta * batches[block] @ np.log(crowding(shares, batches))
                shares[block] = softmax(-distances[block] / 0.1 - penalty, axis=1)
            history.append(objective())
            if step > 3 and abs(sum(history[-3:]) / sum(history[-4:-1]) - 1) < 1e-5:
                break
        corrected = plain_correction(wells, batches, shares, np.zeros(len(centroids)), 0 * centroids)
        if before - history[-1] < 1e-4 * abs(before):
            break
    return corrected, shares


# With theta 0 the random blocks play no part, so only rounding is left.
@pytest.mark.parametrize(("theta", "tolerance"), [(0, 1e-4), (1, 0.03)])
def test_the_paper_flavour_follows_its_formulas(monkeypatch, theta, tolerance):
    profiles = planted(60, 500, 140, features=8)[0]
    wells, batches = profiles.matrix.astype(float), np.eye(3)[profiles.design.batch]
    centroids = unit(profiles.matrix[::70])
    monkeypatch.setattr(harmony, "first_centroids", lambda *_: centroids)
    expected, shares = plain_paper(wells, batches, centroids, theta)
    step = Harmony(flavour="paper", clusters=10, theta=theta)
    result = step.fit_transform(profiles).matrix
    assert np.linalg.norm(result - expected) < tolerance * np.linalg.norm(expected - wells)
    assert np.linalg.norm(step.state["0.sums"] - shares.T @ expected) < tolerance * np.linalg.norm(shares.T @ expected)


def test_mapping_follows_symphonys_formulas():
    profiles = planted(200, 200, 100, 7, features=600)[0]
    step, query = Harmony().fit(profiles.take(np.arange(400))), profiles.take(np.arange(400, 507))
    sizes, sums, wells = step.state["0.sizes"], step.state["0.sums"], query.matrix.astype(float)
    shares = softmax((2 * unit(wells) @ unit(sums).T - 2) / 0.1, axis=1)
    expected = plain_correction(wells, np.eye(2)[query.design.batch], shares, sizes, sums)
    assert_allclose(step.transform(query).matrix, expected, atol=1e-4)


@each_flavour
def test_removes_a_planted_batch_effect_and_keeps_the_biology(flavour):
    profiles, clean, phenotype = planted(400, 400, 400)
    corrected, batch = ours(profiles, flavour=flavour, clusters=12), profiles.design.batch
    assert batch_effect(corrected, batch, phenotype) < 0.25 * batch_effect(profiles.matrix, batch, phenotype)
    for each in range(4):
        assert correlations(corrected[phenotype == each], clean[phenotype == each]).mean() > 0.95
    assert np.median(correlations(corrected, clean)) > 0.97


@each_flavour
@pytest.mark.parametrize("fitted", [400, 800])
def test_a_new_batch_lands_on_the_reference_which_stays_put(flavour, fitted):
    profiles, _, phenotype = planted(400, 400, 400)
    step, query = Harmony(flavour=flavour, clusters=8), profiles.take(np.arange(fitted, 1200))
    reference = step.fit_transform(profiles.take(np.arange(fitted))).matrix
    state = {key: value.copy() for key, value in step.state.items()}
    before, after = (
        batch_effect(np.r_[reference, matrix], profiles.design.batch, phenotype)
        for matrix in (query.matrix, step.transform(query).matrix)
    )
    assert after < 0.3 * before
    for key, value in step.state.items():
        assert not value.dtype.hasobject
        assert_array_equal(value, state[key])


def test_row_order_does_not_matter_as_it_does_to_harmonypy(screen):
    shuffle = np.random.default_rng(0).permutation(len(screen))
    shuffled = screen.take(shuffle)
    assert_allclose(ours(shuffled), ours(screen)[shuffle], atol=1e-5)
    assert np.abs(peer(shuffled) - peer(screen)[shuffle]).max() > 0.1


def test_the_number_of_threads_does_not_matter():
    profiles = planted(1500, 900, 3, features=500)[0]
    with threadpool_limits(1):
        alone = ours(profiles)
    assert_allclose(ours(profiles), alone, atol=1e-4)


def test_starting_from_a_sample_corrects_as_starting_from_every_well_does(monkeypatch, screen):
    sampled = ours(screen, clusters=8) - screen.matrix
    monkeypatch.setattr(soft_clusters, "KMEANS_WELLS", len(screen))
    whole = [ours(screen, clusters=8, seed=seed) - screen.matrix for seed in (0, 1)]
    assert 0 < np.linalg.norm(sampled - whole[0]) < 1.5 * np.linalg.norm(whole[1] - whole[0])


@each_flavour
def test_one_batch_is_unchanged(flavour):
    profiles = planted(100)[0]
    assert_array_equal(ours(profiles, flavour=flavour), profiles.matrix)


@each_flavour
def test_a_constant_feature_stays(flavour):
    profiles = planted(60, 40, 1)[0]
    profiles.matrix[:, -1] = 3
    assert_allclose(ours(profiles, flavour=flavour)[:, -1], 3, rtol=1e-5)


@pytest.mark.parametrize("option", [{"clusters": 3}, {"theta": 0}, {"rounds": 1}, {"seed": 1}, {"flavour": "paper"}])
def test_each_option_has_an_effect(screen, option):
    profiles = table(screen.matrix[::15], screen.design.plate[::15])
    assert np.abs(ours(profiles, **option) - ours(profiles)).max() > 1e-3


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("flavour", "harmony3"),
        ("clusters", 0),
        ("clusters", 2.5),
        ("rounds", 0),
        ("theta", -1),
        ("theta", np.nan),
        ("theta", "2"),
        ("seed", -1),
        ("seed", None),
    ],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(InputError, match=option):
        Harmony(**{option: value})


@given(
    sizes=st.lists(st.sampled_from([1, 1, 2, 3, 45]), min_size=1, max_size=12),
    features=st.integers(1, 6),
    zeros=st.sampled_from([0, 0.5, 1]),
    flavour=st.sampled_from(list(FLAVOURS)),
    clusters=st.sampled_from([None, 1, 50]),
    theta=st.sampled_from([None, 0, 200]),
    seed=st.integers(0, 99),
)
def test_any_design_gives_finite_values_whatever_the_row_order(sizes, features, zeros, flavour, clusters, theta, seed):
    profiles, rng = planted(*sizes, features=features, seed=seed)[0], np.random.default_rng(seed)
    profiles.matrix[rng.random(len(profiles)) < zeros] = 0
    profiles.matrix.flags.writeable = False
    step, shuffle = Harmony(flavour=flavour, clusters=clusters, theta=theta, rounds=2), rng.permutation(len(profiles))
    for correct in (step.fit_transform, step.transform):
        corrected = correct(profiles).matrix
        assert np.isfinite(corrected).all()
        # Identical wells of one batch have no order, and may trade results.
        distinct = profiles.matrix[shuffle].any(1)
        assert_allclose(correct(profiles.take(shuffle)).matrix[distinct], corrected[shuffle][distinct], atol=1e-5)
