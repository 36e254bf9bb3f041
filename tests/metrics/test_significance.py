from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from phenoatlas.metrics.significance import q_values, random_precision


@pytest.mark.parametrize(("positives", "negatives"), [(1, 16), (3, 7), (7, 3), (5, 5)])
def test_the_null_is_that_of_every_possible_ranking(positives, negatives):
    ranks = np.array(list(combinations(range(1, positives + negatives + 1), positives)))
    exact = np.sort((np.arange(1, positives + 1) / ranks).mean(1))
    drawn = random_precision(positives, negatives)
    below = [np.searchsorted(null, exact + 1e-9) / len(null) for null in (exact, drawn)]
    np.testing.assert_allclose(*below, atol=0.02)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_q_values_are_benjamini_hochbergs_and_skip_the_untested(p_values):
    found = q_values(np.array([np.nan, *p_values]))
    np.testing.assert_allclose(found, [np.nan, *false_discovery_control(p_values)], atol=1e-12)
