import numpy as np
import pytest
from copairs.map.multilabel import average_precision

from phenoatlas import InputError, correct_profiles, find_hits


def test_several_labels_a_compound_match_copairs(table):
    rng = np.random.default_rng(0)
    targets = [sorted(set(rng.choice(list("abcdefgh"), rng.integers(1, 4)))) for _ in range(40)]
    wells = table(rng.normal(size=(40, 9)), Compound=[f"c{i}" for i in range(40)], target=list(map("|".join, targets)))
    metadata = wells.metadata.assign(target=targets)
    each = average_precision(metadata, wells.matrix, ["target"], [], [], ["target"], "target", progress_bar=False)
    ours = find_hits(wells, score="consistency").set_index("term")["mean_average_precision"].sort_index()
    np.testing.assert_allclose(ours, each.groupby("target")["average_precision"].mean(), atol=1e-5)


def test_planted_mechanisms_are_consistent_and_made_up_ones_are_not(small_screen):
    wells = correct_profiles(small_screen(active_share=1, mechanisms=6, effect=1.5).profiles)
    assert find_hits(wells, score="consistency")["consistent"].all()
    wells.metadata["Metadata_shelf"] = wells.metadata["Metadata_Compound"].str[-1]
    assert not find_hits(wells, score="consistency", by="shelf")["consistent"].any()


def test_doses_of_one_compound_are_no_evidence_for_its_mechanism(table):
    wells = table(np.eye(3).repeat(2, 0), Compound=list("aabbcc"), Dose=[1, 2] * 3, MoA=list("xxyyyy"))
    assert find_hits(wells, score="consistency")["term"].tolist() == ["y"]


def test_no_annotation_is_an_error(table):
    with pytest.raises(InputError, match="No mechanism or target column"):
        find_hits(table(np.eye(2), Compound=["a", "b"]), score="consistency")
