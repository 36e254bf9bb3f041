import numpy as np
import pytest
from pycytominer import normalize

from phenoatlas import InputError
from phenoatlas.correct.sphering import Sphering
from phenoatlas.prepare.normalize import Normalize


def by_pycytominer(wells, method="ZCA-cor"):
    frame = wells.to_pandas().astype(dict.fromkeys(wells.features, float))
    controls = "Metadata_Compound == 'DMSO'"
    sphered = normalize(frame, list(wells.features), samples=controls, method="spherize", spherize_method=method)
    return sphered.iloc[:, -len(wells.features) :].to_numpy()


@pytest.mark.parametrize("method", ["ZCA", "ZCA-cor", "PCA", "PCA-cor"])
@pytest.mark.parametrize("features", [20, 100], ids=["more controls than features", "fewer"])
def test_matches_pycytominer(small_screen, method, features):
    wells = Normalize().fit_transform(small_screen(features=features).profiles)
    ours, theirs = Sphering(method=method, epsilon=1e-6).fit_transform(wells).matrix, by_pycytominer(wells, method)
    if method.startswith("PCA"):  # Components have no set sign, nor any set basis past the controls' rank.
        ours, theirs = ours @ ours.T, theirs @ theirs.T
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def test_fitted_controls_look_like_fresh_ones_unlike_pycytominers(small_screen):
    wells = Normalize(scale_by="screen").fit_transform(small_screen(features=300, active_share=0).profiles)

    def ratio(matrix):
        length = np.linalg.norm(matrix, axis=1)
        return np.median(length[~wells.design.control]) / np.median(length[wells.design.control])

    assert ratio(by_pycytominer(wells)) > 1.5
    assert ratio(Sphering().fit_transform(wells).matrix) == pytest.approx(1, abs=0.12)


def test_ample_controls_end_up_uncorrelated(small_screen):
    wells = small_screen(labs=1, plates_per_batch=4, wells=384, controls=300, features=12, redundant_share=0).profiles
    sphered = Sphering().fit_transform(wells).matrix[wells.design.control]
    np.testing.assert_allclose(np.cov(sphered.T), np.eye(12), atol=0.15)


def test_too_few_controls_is_an_error(small_screen):
    with pytest.raises(InputError, match="needs 4 control wells or more, and found 0"):
        Sphering().fit(small_screen(controls=0).profiles)
