import numpy as np
import pytest

from phenoatlas.correct.position import PositionEffects
from phenoatlas.prepare.normalize import Normalize

PLAIN = dict(labs=1, batch_effect=0, nonlinear_effect=0, plate_effect=0, wells=384, controls=32, features=30)


def column_trend(wells):
    column = wells.design.grid[:, 1]
    return np.linalg.norm(wells.matrix[column < 4].mean(0) - wells.matrix[column >= 20].mean(0))


@pytest.mark.parametrize(("layout", "plates"), [("fixed", 4), ("shuffled", 30)])
def test_a_planted_gradient_is_removed(small_screen, layout, plates):
    screen = small_screen(**PLAIN, compounds=352, layout=layout, plates_per_batch=plates, position_effect=1)
    wells = Normalize(scale_by="screen").fit_transform(screen.profiles)
    assert column_trend(PositionEffects().fit_transform(wells)) < 0.4 * column_trend(wells)


def test_a_phenotype_that_always_has_one_position_is_kept(small_screen):
    screen = small_screen(**PLAIN, compounds=352, layout="fixed", plates_per_batch=4, position_effect=1, effect=2)
    wells = Normalize(scale_by="screen").fit_transform(screen.profiles)
    strongest = wells.design.label == screen.truth["strength"].idxmax()
    before, after = (table.matrix[strongest].mean(0) for table in (wells, PositionEffects().fit_transform(wells)))
    assert np.corrcoef(before, after)[0, 1] > 0.95


def test_nothing_is_removed_where_position_does_nothing(small_screen):
    screen = small_screen(**PLAIN, compounds=352, layout="fixed", plates_per_batch=4, position_effect=0)
    wells = Normalize(scale_by="screen").fit_transform(screen.profiles)
    result = PositionEffects().fit_transform(wells)
    np.testing.assert_array_equal(result.matrix, wells.matrix)
    assert "none was removed" in result.notes[-1].reason
