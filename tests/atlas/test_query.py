import numpy as np
import pandas as pd
import pytest

from phenoatlas import InputError, build_atlas, consensus
from phenoatlas.profiles.groups import unit

ASPIRIN, SALICYLATE, CAFFEINE = "CC(=O)Oc1ccccc1C(=O)O", "CC(=O)Oc1ccccc1C(=O)[O-].[Na+]", "Cn1cnc2c1c(=O)n(C)c(=O)n2C"
CHANNELS = ("DNA", "Mito", "ER")


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """Compounds 0 to 3 raise the DNA features; the other 56 have phenotypes of their own."""
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(61, 90))
    effects[:4], effects[60] = 5 * (np.arange(90) % 3 == 0) + 0.5 * effects[:4], 0
    compound = np.append(np.arange(60).repeat(4), [60] * 48)
    annotations = {
        "Compound": [*(f"BRD-{number}" for number in range(60)), "DMSO"],
        "pert_iname": ["Aspirin Lite", *(f"drug {number}" for number in range(1, 60)), None],
        "MoA": [None, "intercalator", "intercalator|other", "poison", *(f"m{number}" for number in range(56)), None],
        "SMILES": [ASPIRIN, SALICYLATE, CAFFEINE, "not a molecule", *["CCCCO"] * 56, None],
    }
    names = [f"Cells_Texture_{number}_{CHANNELS[number % 3]}" for number in range(90)]
    values = pd.DataFrame(effects[compound] + rng.normal(size=(len(compound), 90)), columns=names)
    frame = pd.concat([pd.DataFrame(annotations).iloc[compound].reset_index(drop=True), values], axis=1)
    return build_atlas(frame, tmp_path_factory.mktemp("query") / "atlas")


def test_matches_are_those_of_a_full_scan_with_their_annotations(atlas):
    combined = consensus(atlas.profiles)
    names = combined.metadata["Metadata_Compound"]
    cosines = pd.Series(unit(combined.matrix) @ unit(combined.matrix[names == "BRD-7"])[0], names).drop("BRD-7")
    matches = atlas.query(like="BRD-7", top=1000)
    assert matches.columns[:6].tolist() == [
        "query",
        "rank",
        "match",
        "similarity",
        "Metadata_Compound",
        "Metadata_pert_iname",
    ]
    assert matches["match"].tolist() == cosines.sort_values(ascending=False).index.tolist()
    np.testing.assert_allclose(matches["similarity"], np.sort(cosines)[::-1], atol=1e-5)


def test_significance_is_the_share_of_all_pairs_that_are_as_similar(atlas):
    vectors = unit(consensus(atlas.profiles).matrix)
    pairs = (vectors @ vectors.T)[np.triu_indices(60, 1)]
    matches = atlas.query(like="BRD-0", top=30)
    exact = (pairs >= matches["similarity"].to_numpy()[:, None] - 1e-6).mean(1)
    np.testing.assert_allclose(matches["match_p_value"], exact, rtol=0.03, atol=1.5 / len(pairs))
    assert (matches["match_q_value"] < 0.1).tolist() == [True] * 3 + [False] * 27


def test_annotated_neighbours_vote_and_the_driving_channel_is_named(atlas):
    best = atlas.query(like="BRD-0").iloc[0]
    assert best["likely_MoA"] == "intercalator"
    assert 0.5 < best["likely_MoA_support"] < 0.9
    assert best["shared_channels"] == "DNA 100%"
    assert [text.split("_")[-1] for text in best["shared_features"].split("; ")] == ["DNA up"] * 3


def test_a_compound_does_not_vote_for_itself(atlas):
    assert "poison" not in atlas.query(like="BRD-3")["likely_MoA"][0]


def test_only_new_scaffolds_are_kept_on_request(atlas):
    matches = atlas.query(like="BRD-0", top=3, max_tanimoto=0.4)
    assert matches["match"][0] == "BRD-2"
    assert not {"BRD-1", "BRD-3"} & set(matches["match"])
    assert (matches["rank"].tolist(), matches["tanimoto"].max() <= 0.4) == ([1, 2, 3], True)
    with pytest.raises(InputError, match="needs a valid SMILES for BRD-3"):
        atlas.query(like="BRD-3", max_tanimoto=0.4)


@pytest.mark.parametrize(
    ("name", "meant"), [("aspirin-lite", ["BRD-0"]), (ASPIRIN, ["BRD-0"]), ("Intercalator", ["BRD-1", "BRD-2"])]
)
def test_any_name_finds_its_perturbations(atlas, name, meant):
    assert atlas.query(like=name, top=1)["query"].tolist() == meant


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": "asprin lite"}, "Did you mean: Aspirin Lite"),
        ({"like": "DMSO"}, "is the negative control"),
        ({}, "either new profiles or a name"),
        ({"like": "BRD-0", "max_tanimoto": 40}, "at most 1"),
    ],
)
def test_mistakes_are_named(atlas, options, message):
    with pytest.raises(InputError, match=message):
        atlas.query(**options)
