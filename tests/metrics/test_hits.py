import numpy as np
import pandas as pd
import pytest
from copairs import map as copairs

from phenoatlas import InputError, correct_profiles, find_hits, load

COMPOUND = "Metadata_Compound"


def called(screen, **options):
    return find_hits(correct_profiles(screen.profiles), **options).merge(
        screen.truth, on=COMPOUND, suffixes=("", "_truly")
    )


def test_planted_actives_are_called_and_ranked_by_strength(small_screen):
    hits = called(small_screen(wells=384, controls=32, compounds=352, features=150))
    assert hits["active"][hits["strength"] > 0.7].mean() > 0.9
    assert (~hits["active_truly"][hits["active"]]).mean() <= 0.05
    assert hits[hits["active_truly"]][["strength", "effect_size"]].corr("spearman").iloc[0, 1] > 0.85
    assert hits["q_value"].is_monotonic_increasing


def test_activity_is_copairs_precision_against_each_plates_controls(small_screen):
    wells = correct_profiles(small_screen().profiles, method="none")
    control = wells.design.control
    metadata = wells.metadata.assign(
        label=np.where(control, -1 - np.arange(len(wells)), wells.design.label), control=control
    )
    each = copairs.average_precision(
        metadata, wells.matrix, ["label"], [], ["Metadata_Plate"], ["control"], progress_bar=False
    )
    ours = find_hits(wells).set_index(COMPOUND)["mean_average_precision"].sort_index()
    np.testing.assert_allclose(ours, each[~control].groupby(COMPOUND)["average_precision"].mean(), atol=1e-5)


def test_noise_with_two_replicates_and_few_controls_gives_no_hits_unlike_copairs(table, tmp_path, caplog):
    names = np.append(np.arange(1000).astype(str).repeat(2), ["DMSO"] * 16)
    wells = table(np.random.default_rng(0).normal(size=(2016, 100)), Compound=names)
    control = wells.design.control
    metadata = wells.metadata.assign(label=np.where(control, -1 - np.arange(2016), wells.design.label), control=control)
    each = copairs.average_precision(metadata, wells.matrix, ["label"], [], [], ["control"], progress_bar=False)
    theirs = copairs.mean_average_precision(
        each[~control], ["label"], 10_000, 0.05, 0, progress_bar=False, cache_dir=tmp_path
    )
    assert theirs["below_corrected_p"].sum() > 15
    ours = find_hits(wells)
    assert not ours["active"].any()
    assert ours["min_p_value"].tolist() == pytest.approx([1 / 153] * 1000)  # 18 wells, choose 2.
    assert "cannot give most perturbations a p-value under 0.0065" in caplog.text


def test_single_wells_get_a_distance_and_an_empirical_p(small_screen):
    hits = called(small_screen(wells=384, controls=64, plates_per_batch=3, compounds=1920, effect=2, active_share=0.1))
    assert hits["mean_average_precision"].isna().all()
    assert hits["p_value"].min() == pytest.approx(1 / 385)
    assert hits["active"][hits["strength"] > 2].mean() > 0.9
    assert (~hits["active_truly"][hits["active"]]).mean() <= 0.1
    assert hits["distance"][~hits["active_truly"]].median() == pytest.approx(1, abs=0.1)


def test_compounds_that_kill_cells_are_flagged_and_kept(small_screen):
    hits = called(small_screen(toxic_share=0.5))
    assert len(hits) == 80
    assert hits["toxic"].tolist() == hits["toxic_truly"].tolist()
    assert hits["relative_cell_count"][hits["toxic"]].median() == pytest.approx(0.2, abs=0.03)


def planted(table, effects, replicates=4, options=None, **columns):
    """Each row of `effects` is a treatment, with noisy replicates among 60 controls."""
    matrix = np.concatenate([np.repeat(effects, replicates, 0), np.zeros((60, effects.shape[1]))])
    columns = {name: [*np.repeat(values, replicates), *[None] * 60] for name, values in columns.items()}
    kind = ["trt"] * (len(matrix) - 60) + ["negcon"] * 60
    return table(matrix + np.random.default_rng(0).normal(size=matrix.shape), options, pert_type=kind, **columns)


def test_the_lowest_active_dose(table):
    direction = np.random.default_rng(1).normal(size=50)
    effects = np.outer([0, 0, 2, 3, 2, 2, 2, 2, 0, 0, 0, 0], direction)
    hits = find_hits(planted(table, effects, Compound=np.repeat(list("abc"), 4), Dose=[0.1, 1, 3, 10] * 3))
    np.testing.assert_array_equal(hits.groupby(COMPOUND)["lowest_active_dose"].first(), [3, 0.1, np.nan])


def test_a_gene_is_a_hit_only_if_its_guides_agree(table):
    directions = 2 * np.random.default_rng(1).normal(size=(2, 50))
    effects = np.zeros((9, 50))
    effects[:3], effects[3] = directions
    guides = planted(
        table,
        effects,
        options={"label": "guide"},
        guide=list("abcdefghi"),
        gene=np.repeat(["real", "off-target", "inert"], 3),
    )
    genes = find_hits(guides, by="gene").set_index("Metadata_gene")
    assert genes["active"].to_dict() == {"real": True, "off-target": False, "inert": False}
    assert genes["n_active_labels"].to_dict() == {"real": 3, "off-target": 1, "inert": 0}


def test_sharing_a_phenotype_is_active_but_not_distinct(table):
    directions = 2 * np.random.default_rng(1).normal(size=(2, 50))
    wells = planted(table, directions[[0] * 20 + [1]], Compound=[f"common{i}" for i in range(20)] + ["unique"])
    assert find_hits(wells)["active"].all()
    assert find_hits(wells, score="distinctiveness").query("active")[COMPOUND].tolist() == ["unique"]


def test_a_library_of_known_actives_is_not_its_own_null(table):
    rng = np.random.default_rng(1)
    mechanisms = 2 * rng.normal(size=(4, 50)) + 1.5 * rng.normal(size=50)
    effects = rng.dirichlet([0.3] * 4, 80) @ mechanisms
    wells = planted(table, effects, replicates=3, Compound=np.arange(80).astype(str))
    stretched = wells.with_matrix(wells.matrix * np.geomspace(0.3, 3, 50))
    assert find_hits(stretched)["active"].mean() > 0.9


def test_controls_that_differ_from_every_other_well_do_not_make_hits(table):
    wells = planted(table, np.full((80, 50), 0.7), Compound=np.arange(80).astype(str))
    assert not find_hits(wells)["active"].any()


def test_hits_stay_inside_each_context(small_screen):
    lines = {"responds": small_screen(effect=2), "resists": small_screen(active_share=0, seed=1)}
    frame = pd.concat(screen.profiles.to_pandas().assign(Metadata_line=name) for name, screen in lines.items())
    frame["Metadata_Plate"] += frame["Metadata_line"]
    hits = find_hits(correct_profiles(frame, within="line")).groupby("Metadata_line")["active"].sum()
    assert hits["resists"] == 0
    assert hits["responds"] >= 20


def test_without_controls_perturbations_are_compared_with_each_other(small_screen, caplog):
    hits = called(small_screen(controls=0, compounds=96, effect=2))
    assert hits["active"][hits["active_truly"]].mean() > 0.8
    assert hits["active"][~hits["active_truly"]].sum() <= 2
    assert "compared with the others" in caplog.text


def test_wells_of_zeros_do_not_agree(table):
    wells = planted(table, np.zeros((5, 30)), Compound=list("abcde"))
    wells = wells.with_matrix(wells.matrix + 1)
    wells.matrix[:4] = 0
    assert not find_hits(wells)["active"].any()


def test_row_order_does_not_matter(small_screen):
    raw = small_screen().profiles
    shuffled = raw.take(np.random.default_rng(0).permutation(len(raw)))
    first, second = (find_hits(correct_profiles(wells)).set_index(COMPOUND) for wells in (raw, shuffled))
    pd.testing.assert_frame_equal(first.sort_index(), second.sort_index(), rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fdr": 5}, "between 0 and 1"),
        ({"score": "power"}, "Choose from: activity"),
        ({"by": "Well"}, "Well must give each perturbation one value"),
        ({"control": "Source=lab_1"}, "no perturbation to score"),
    ],
)
def test_mistakes_are_named(small_screen, options, message):
    with pytest.raises(InputError, match=message):
        find_hits(load(small_screen(labs=1).profiles), **options)
