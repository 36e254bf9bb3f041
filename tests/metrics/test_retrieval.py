import tracemalloc
from itertools import permutations

import numpy as np
import pytest
from copairs import map as copairs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from phenoatlas import InputError, Pairs, average_precision, mean_average_precision
from phenoatlas.metrics import retrieval
from phenoatlas.prepare.normalize import Normalize

COMPOUND, PLATE, SOURCE, WELL = (f"Metadata_{name}" for name in ("Compound", "Plate", "Source", "Well"))
REPLICATES = dict(positives=Pairs(same="Compound"), negatives=Pairs(different="Compound"))


@pytest.mark.parametrize(
    "rules",
    [
        ([COMPOUND], [], [], [COMPOUND]),
        ([COMPOUND], [SOURCE], [PLATE], [COMPOUND]),
        ([COMPOUND], [PLATE, WELL], [SOURCE], [COMPOUND, PLATE]),
    ],
)
def test_matches_copairs(small_screen, monkeypatch, rules):
    monkeypatch.setattr(retrieval, "MOST_PAIRS_HELD", 500)
    wells = Normalize().fit_transform(small_screen().profiles)
    theirs = copairs.average_precision(wells.metadata, wells.matrix, *rules, progress_bar=False)
    positives, negatives = Pairs(same=rules[0], different=rules[1]), Pairs(same=rules[2], different=rules[3])
    ours = average_precision(wells, positives=positives, negatives=negatives)
    # Two similarities within float32 rounding of each other may swap.
    difference = (ours["average_precision"] - theirs["average_precision"]).abs()
    assert (difference < 1e-6).mean() > 0.99
    assert difference.max() < 1e-3
    assert ours["n_positives"].tolist() == theirs["n_pos_pairs"].tolist()


def test_p_values_match_copairs_where_nothing_ties(small_screen, tmp_path):
    wells = Normalize().fit_transform(small_screen(controls=0, compounds=96).profiles)
    each = copairs.average_precision(wells.metadata, wells.matrix, [COMPOUND], [], [], [COMPOUND], progress_bar=False)
    theirs = copairs.mean_average_precision(each, [COMPOUND], 10_000, 0.05, 0, progress_bar=False, cache_dir=tmp_path)
    ours = mean_average_precision(wells, **REPLICATES)
    np.testing.assert_allclose(ours["mean_average_precision"], theirs["mean_average_precision"], atol=1e-5)
    np.testing.assert_allclose(ours["p_value"], theirs["p_value"], atol=0.025)


@given(st.integers(0, 9999), st.integers(4, 30), st.integers(2, 6))
def test_matches_brute_force(table, seed, count, labels):
    rng = np.random.default_rng(seed)
    matrix, label = rng.normal(size=(count, 5)), rng.integers(labels, size=count)
    found = average_precision(table(matrix, Compound=label.astype(str)), **REPLICATES)["average_precision"]
    for row in range(count):
        others = np.arange(count) != row
        same, similarity = (
            label[others] == label[row],
            matrix[others] @ matrix[row] / np.linalg.norm(matrix[others], axis=1),
        )
        expected = average_precision_score(same, similarity) if 0 < same.sum() < len(same) else np.nan
        assert found[row] == pytest.approx(expected, nan_ok=True)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=4))
def test_a_tie_scores_the_mean_over_its_orders(table, candidates):
    same, angle = np.array([(True, 1), (False, 1), *candidates]).T
    matrix = np.stack([np.cos([0, *angle]), np.sin([0, *angle])], axis=1)
    found = average_precision(table(matrix, Compound=np.where([True, *same], "a", "b")), **REPLICATES)
    ranked = np.array([same[np.lexsort((order, angle))] for order in permutations(range(len(same)))])
    expected = (ranked * ranked.cumsum(1) / np.arange(1, len(same) + 1)).sum(1).mean() / same.sum()
    assert found["average_precision"][0] == pytest.approx(expected)


def test_collapsed_profiles_score_as_chance_unlike_in_copairs(table):
    wells = table(np.ones((60, 4)), Compound=np.arange(60).astype(str).repeat(3)[:60])
    theirs = copairs.average_precision(wells.metadata, wells.matrix, [COMPOUND], [], [], [COMPOUND], progress_bar=False)
    assert theirs["average_precision"].min() == 1
    for matrix in (wells.matrix, 0 * wells.matrix):
        ours = mean_average_precision(wells.with_matrix(matrix), **REPLICATES)
        assert ours["mean_average_precision"].max() < 0.1
        assert ours["p_value"].min() > 0.2


def test_all_pairs_are_never_held(table, monkeypatch):
    monkeypatch.setattr(retrieval, "MOST_PAIRS_HELD", 1 << 18)
    wells = table(np.random.default_rng(0).normal(size=(4000, 4)), Compound=np.repeat(["a", "b"], 2000))
    tracemalloc.start()
    average_precision(wells, **REPLICATES)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 4


def test_missing_values_are_refused(table):
    with pytest.raises(InputError, match="missing values"):
        average_precision(table([[1, np.nan], [1, 2]], Compound=["a", "a"]), **REPLICATES)
