"""MNN, fastMNN, Scanorama and RPCA, against the scanorama package and against their definitions written out."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

import phenoatlas
from phenoatlas.correct.components import KeepComponents
from phenoatlas.correct.fastmnn import FastMNN
from phenoatlas.correct.mnn import MNN
from phenoatlas.correct.mutual import mutual_neighbours
from phenoatlas.correct.rpca import RPCA
from phenoatlas.correct.scanorama import Scanorama
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.table import Profiles

peer = import_module("scanorama.scanorama")
each_method = pytest.mark.parametrize("method", [MNN, FastMNN, Scanorama, RPCA])


def table(batches):
    metadata = pd.DataFrame({"Metadata_Batch": [f"b{i:02}" for i, wells in enumerate(batches) for _ in wells]})
    return Profiles(
        np.vstack(batches), tuple(map(str, range(batches[0].shape[1]))), metadata, Roles(batch="Metadata_Batch")
    )


def batches_of(*sizes, features=60, shift=0.5, seed=0):
    rng = np.random.default_rng(seed)
    kinds = rng.normal(size=(5, features))
    return [
        (kinds[np.arange(size) % 5] + rng.normal(size=(size, features)) + shift * rng.normal(size=features)).astype(
            "f4"
        )
        for size in sizes
    ]


def run(step, batches):
    return step.fit_transform(table(batches)).matrix


def unit(wells):
    return wells / np.linalg.norm(wells, axis=-1, keepdims=True)


def nearest(queries, reference, k):
    return cdist(queries, reference).argsort()[:, :k]


def matches(wells, reference, k):
    forward, backward = nearest(wells, reference, k), nearest(reference, wells, k)
    return [(i, j) for i in range(len(wells)) for j in forward[i] if i in backward[j]]


def mean_steps(wells, reference, pairs):
    rows = sorted({i for i, _ in pairs})
    return rows, np.array([np.mean([reference[j] - wells[i] for own, j in pairs if own == i], 0) for i in rows])


@given(sizes=st.tuples(st.integers(1, 40), st.integers(1, 40)), k=st.integers(1, 8), seed=st.integers(0, 99))
def test_mutual_neighbours_are_those_of_brute_force(sizes, k, seed):
    wells, reference = batches_of(*sizes, features=5, seed=seed)
    assert set(zip(*mutual_neighbours(wells, reference, k), strict=True)) == set(matches(wells, reference, k))


@pytest.fixture
def exact_peer(monkeypatch):
    """The peer with its approximate Manhattan search swapped for its own exact Euclidean one."""
    monkeypatch.setattr(peer, "nn_approx", peer.nn)
    return lambda batches: np.vstack(peer.assemble([wells.copy() for wells in batches], verbose=0))


@pytest.mark.parametrize("sizes", [(90, 120), (120, 90, 150), (150, 101, 127, 163, 89, 113)])
def test_scanorama_equals_the_peer_as_arevalo_called_it(exact_peer, sizes):
    batches = batches_of(*sizes, features=600, shift=0.9)
    expected = exact_peer(batches)
    assert np.abs(expected - np.vstack(batches)).mean() > 0.2
    # A well whose total weight is on the brink of counting as none can fall either way.
    assert np.mean(np.abs(run(Scanorama(flavour="paper"), batches) - expected).max(1) < 1e-3) > 0.99


def test_scanorama_equals_the_peer_on_wells_of_length_one(exact_peer):
    batches = [unit(wells) for wells in batches_of(150, 120, features=8)]
    assert_allclose(run(Scanorama(), batches), exact_peer(batches), atol=1e-5)


def test_scanorama_is_close_to_the_unaltered_peer_on_real_wells(real):
    wells = phenoatlas.correct_profiles(real / "jump_moa/jump_moa_3batches.parquet", method="none", label="Compound")
    batches = [wells.matrix[wells.design.batch == number] for number in range(3)]
    expected = np.vstack(peer.assemble([each.copy() for each in batches], verbose=0))

    def likeness(matrix):
        return np.median((unit(matrix) * unit(expected)).sum(1))

    assert likeness(run(Scanorama(flavour="paper"), batches)) > 0.98
    assert likeness(np.vstack(batches)) < 0.9


def test_scanorama_moves_wells_without_a_match_which_arevalos_call_leaves_behind():
    batches = batches_of(400, 300, shift=1)

    def left_behind(step):
        return np.mean((run(step, batches)[400:] == batches[1]).all(1))

    assert left_behind(Scanorama(flavour="paper")) > 0.05
    assert left_behind(Scanorama()) == 0


def test_scanorama_names_a_batch_that_it_cannot_match():
    batches = batches_of(300, 300, 300)
    batches[2] = batches[2] / 10 + 5 * np.sign(batches[0][0])
    corrected = Scanorama(k=5).fit_transform(table(batches))
    assert [(note.kind, note.items) for note in corrected.notes] == [("warning", ("b02",))]
    assert_array_equal(corrected.matrix[600:], batches[2])


@pytest.mark.parametrize("adjust", [False, True])
def test_mnn_follows_its_definition(adjust):
    batches, sigma = batches_of(70, 50, 60, features=10, shift=1), 0.5
    reference = unit(batches[0].astype(float))
    for wells in map(unit, batches[1:]):
        rows, steps = mean_steps(wells, reference, matches(wells, reference, 20))
        kernel = np.exp(-cdist(wells, wells[rows], "sqeuclidean") / sigma)
        weights = kernel / kernel[rows].sum(0)
        shifts = weights @ steps / weights.sum(1, keepdims=True)
        for well, shift in zip(wells, shifts, strict=True) if adjust else ():
            ahead = [(side - well) @ unit(shift) for side in (wells, reference)]
            near = [
                np.exp(-np.square(side - well - np.outer(along, unit(shift))).sum(1) / sigma)
                for side, along in zip((wells, reference), ahead, strict=True)
            ]
            share = min(1, near[0][ahead[0] <= 0].sum() / near[0].sum())
            target = np.quantile(ahead[1], share, weights=near[1], method="inverted_cdf")
            shift *= max(1, target / np.linalg.norm(shift))
        reference = np.vstack([reference, wells + shifts])
    scale = np.median(np.linalg.norm(np.vstack(batches), axis=1))
    assert_allclose(run(MNN(sigma=sigma, adjust_variance=adjust), batches), reference * scale, atol=1e-3)


def test_fastmnn_follows_its_definition():
    batches = batches_of(120, 50, features=20)
    first, second = (unit(wells.astype(float)) for wells in batches)
    centre = (first.mean(0) + second.mean(0)) / 2
    axes = np.linalg.eigh(sum((each - centre).T @ (each - centre) / len(each) for each in (first, second)))[1][:, -8:]
    first, second = (first - centre) @ axes, (second - centre) @ axes
    pairs = matches(second, first, 20)
    direction = unit(mean_steps(second, first, pairs)[1].mean(0))
    first, second = (
        each - np.outer(each @ direction - (each @ direction).mean(), direction) for each in (first, second)
    )
    rows, steps = mean_steps(second, first, pairs)
    distances = cdist(second, second[rows])
    ordered = np.sort(distances)
    weights = (1 - np.minimum(1, distances / (3 * ordered[:, [9]])) ** 3) ** 3 * (distances <= ordered[:, [19]])
    expected = np.vstack([first, second + weights @ steps / weights.sum(1, keepdims=True)])
    assert_allclose(pdist(run(FastMNN(components=8), batches)), pdist(expected), atol=1e-4)


def test_fastmnn_keeps_half_its_components_however_many_batches():
    corrected = run(FastMNN(components=10), batches_of(*[30] * 15))
    assert np.linalg.matrix_rank(corrected, tol=1e-3) == 5


def test_rpca_follows_its_definition():
    batches = batches_of(120, 90, features=20)
    reference, wells = (each.astype(float) for each in batches)

    def search(guest, host):
        pca = PCA(8).fit(host)
        inside, projected = pca.transform(host), (guest - guest.mean(0)) @ pca.components_.T
        spread = np.vstack([inside, projected]).std(0)
        return nearest(unit(projected / spread), unit(inside / spread), 30), nearest(inside, inside, 30)

    (forward, in_reference), (backward, in_wells) = search(wells, reference), search(reference, wells)
    own, other = np.transpose([(i, j) for i in range(90) for j in forward[i, :5] if i in backward[j, :5]])
    shared = np.array(
        [
            len({*in_wells[i]} & {*backward[j]}) + len({*forward[i]} & {*in_reference[j]})
            for i, j in zip(own, other, strict=True)
        ]
    )
    scores = np.interp(shared, np.quantile(shared, [0.01, 0.9]), [0, 1])
    own, other, scores = own[scores > 0], other[scores > 0], scores[scores > 0]
    placed, expected = PCA(8).fit(np.vstack(batches).astype(float)).transform(wells), []
    for well, place in zip(wells, placed, strict=True):
        distances = np.linalg.norm(placed[own] - place, axis=1)
        weights = (1 - distances / np.unique(distances)[39]) * scores * (distances <= np.sort(distances)[39])
        expected.append(well + np.average(reference[other] - wells[own], 0, weights))
    assert_allclose(run(RPCA(components=8, k_weight=40), batches), np.vstack([reference, expected]), atol=1e-3)


@pytest.mark.parametrize("method", [MNN, Scanorama, RPCA])
def test_one_batch_is_unchanged(method):
    assert_array_equal(run(method(), batches_of(50)), batches_of(50)[0])


@each_method
def test_a_batch_too_small_to_match_is_named_and_moves_no_other(method):
    first, lone, last = batches_of(60, 1, 50)
    corrected, without = method().fit_transform(table([first, lone, last])), run(method(), [first, last])
    assert [(note.kind, note.items) for note in corrected.notes] == [("warning", ("b01",))]
    assert_allclose(unit(np.delete(corrected.matrix, 60, 0)), unit(without), atol=1e-4)
    if method is not FastMNN:
        assert_allclose(unit(corrected.matrix[60]), unit(lone[0]), atol=1e-6)


@each_method
@given(
    sizes=st.lists(st.integers(1, 12), min_size=1, max_size=5),
    features=st.integers(1, 6),
    k=st.integers(1, 4),
    rounded=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_design_gives_finite_values_whatever_the_row_order(method, sizes, features, k, rounded, seed):
    batches = batches_of(*sizes, features=features, seed=seed)
    profiles = table([wells.round() if rounded else wells for wells in batches])
    shuffle = np.random.default_rng(seed).permutation(len(profiles))
    corrected = method(k=k).fit_transform(profiles).matrix
    assert np.isfinite(corrected).all()
    if not rounded:
        assert_array_equal(method(k=k).fit_transform(profiles.take(shuffle)).matrix, corrected[shuffle])


@pytest.mark.parametrize(("wells", "components"), [(80, None), (80, 5), (15, None), (15, 5)])
def test_kept_components_have_the_geometry_of_a_pca(wells, components):
    batches = batches_of(wells, features=20)
    kept = run(KeepComponents(components=components), batches)
    scores = PCA(components or min(wells, 20) - 1, svd_solver="full").fit_transform(batches[0])
    assert_allclose(kept @ kept.T, scores @ scores.T, atol=2e-3)
