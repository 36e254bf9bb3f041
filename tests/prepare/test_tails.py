import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm, rankdata

from phenoatlas import InputError
from phenoatlas.prepare.tails import DropOutlierWells, RankNormal, compress


@given(arrays(np.float32, (25, 3), elements=st.sampled_from([-2.0, 0.0, 0.5, 1.0, 7.0, 1e9, np.nan])))
def test_rank_normal_is_bloms_formula_with_ties_averaged(table, matrix):
    wells = table(np.ones_like(matrix)).with_matrix(matrix)
    ranks = rankdata(matrix, axis=0, nan_policy="omit")
    expected = norm.ppf((ranks - 3 / 8) / ((~np.isnan(matrix)).sum(0) + 1 / 4))
    np.testing.assert_allclose(RankNormal().fit_transform(wells).matrix, expected, atol=1e-5)


def test_rank_normal_places_new_wells_among_the_fitted(small_screen):
    wells = small_screen().profiles
    step = RankNormal()
    fitted = step.fit_transform(wells).matrix
    np.testing.assert_allclose(step.transform(wells.take(np.arange(9))).matrix, fitted[:9], atol=1e-4)


@given(arrays(np.float32, 30, elements=st.floats(width=32, allow_nan=False)))
def test_compression_is_a_bounded_arcsinh(values):
    np.testing.assert_allclose(compress(values, 2, 100), 2 * np.arcsinh(values.clip(-100, 100) / 2), atol=1e-5)


def test_outlying_wells_are_dropped_and_named(table):
    wells = table([[1, 2], [1, -500], [np.nan, 0], [3, 4]], Plate="P", Well=["A01", "A02", "A03", "A04"])
    result = DropOutlierWells().fit_transform(wells)
    assert result.matrix.tolist() == [[1, 2], [3, 4]]
    assert result.notes[-1].items == ("P A02", "P A03")
    with pytest.raises(InputError, match="No well is left"):
        DropOutlierWells(limit=0.5).fit_transform(wells)
