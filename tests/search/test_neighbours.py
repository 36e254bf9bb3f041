import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from phenoatlas.search.neighbours import neighbours


@given(st.integers(1, 1500), st.integers(1, 40), st.sampled_from(["euclidean", "cosine"]), st.booleans())
def test_the_search_is_exact_with_and_without_ties(count, k, distance, ties):
    rng = np.random.default_rng(count)
    queries, reference = (rng.normal(size=(rows, 6)).astype(np.float32) for rows in (20, count))
    reference = reference[rng.integers(min(count, 30), size=count)] if ties else reference
    found, truth = neighbours(queries, reference, k, distance), cdist(queries, reference, distance)
    np.testing.assert_allclose(found.distances, np.sort(truth)[:, :k], atol=1e-4)
    np.testing.assert_allclose(found.distances, np.take_along_axis(truth, found.rows, 1), atol=1e-4)
    assert all(len(set(rows)) == min(k, count) for rows in found.rows.tolist())


def test_a_row_of_zeros_is_not_everyones_neighbour_by_cosine():
    found = neighbours(np.float32([[1, 0]]), np.float32([[0, 0], [1, 3]]), 2, "cosine")
    assert found.rows.tolist() == [[1, 0]]
    assert found.distances[0, 1] == 1
