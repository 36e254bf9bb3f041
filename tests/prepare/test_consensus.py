import numpy as np
import pycytominer
import pytest

from phenoatlas import consensus
from phenoatlas.prepare.normalize import Normalize


@pytest.mark.parametrize("method", ["median", "mean", "modz"])
def test_matches_pycytominer(small_screen, method):
    wells = Normalize().fit_transform(small_screen(compounds=130).profiles).take(np.arange(200))
    names, treated = list(wells.features), wells.to_pandas()[~wells.design.control]
    expected = pycytominer.consensus(treated, ["Metadata_Compound"], method, features=names)
    found = consensus(wells, method)
    assert found.metadata["Metadata_Compound"].tolist() == expected["Metadata_Compound"].tolist()
    # pycytominer rounds MODZ weights to four decimals.
    np.testing.assert_allclose(found.matrix, expected[names], atol=1e-3 if method == "modz" else 1e-5)


def test_only_what_replicates_agree_on_is_kept(table):
    wells = table(np.eye(4), Compound=list("aabb"), MoA=["x", None, "y", "y"], Plate=list("PQPQ"))
    assert consensus(wells).metadata.to_dict("list") == {"Metadata_Compound": ["a", "b"], "Metadata_MoA": ["x", "y"]}
