import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from phenoatlas import InputError, correct_profiles
from phenoatlas.compare import search
from phenoatlas.compare.protocols import PROTOCOLS, Tuning, protocol_recipe
from phenoatlas.compare.run import compare_methods
from phenoatlas.correct.protocol_steps import DropSteady, FlooredSphering
from phenoatlas.metrics.registry import METRICS


@pytest.fixture(scope="module")
def screen(small_screen):
    return small_screen(compounds=30, effect=1.5, active_share=0.6, features=30).profiles


def pivot(found):
    return found.scores.pivot(index="method", columns="metric", values="value")


@pytest.mark.parametrize("floor", [1e-6, 0.5, 100])
def test_floored_sphering_follows_the_preprints_formula(screen, floor):
    controls = screen.matrix[screen.design.control].astype(float)
    values, vectors = linalg.eigh(np.corrcoef(controls.T))
    whitening = vectors @ np.diag(np.maximum(values, floor) ** -0.5) @ vectors.T
    truth = (screen.matrix - controls.mean(0)) / np.sqrt(np.maximum(controls.var(0, ddof=1), 1e-3)) @ whitening
    np.testing.assert_allclose(FlooredSphering(floor=floor).fit_transform(screen).matrix, truth, atol=2e-3)


def test_a_feature_steady_in_one_plates_controls_is_dropped_and_a_centred_one_is_not(screen):
    matrix, design = screen.matrix.copy(), screen.design
    rows = design.control & (design.plate == 1)
    matrix[rows, 0], matrix[rows, 1] = 0, 1e4 + np.arange(16) / 10
    matrix[rows, 2] = np.arange(16) - 7.5
    assert DropSteady().fit_transform(screen.with_matrix(matrix)).features == screen.features[2:]


def test_the_published_baseline_is_the_rank_transform_of_each_plates_robust_scores(screen):
    result = correct_profiles(screen, method=protocol_recipe(screen, "published"))
    frame = pd.DataFrame(screen.matrix, columns=screen.features)[list(result.features)]
    controls = frame[screen.design.control].groupby(screen.design.plate[screen.design.control])
    centre, spread = controls.median(), controls.agg(stats.median_abs_deviation)
    robust = (frame - centre.to_numpy()[screen.design.plate]) / spread.to_numpy()[screen.design.plate]
    np.testing.assert_allclose(result.matrix, stats.norm.ppf((robust.rank() - 3 / 8) / (len(frame) + 1 / 4)), atol=0.03)


def test_the_preprint_corrects_sphered_treated_wells_with_its_own_settings(screen):
    recipe = protocol_recipe(screen, "preprint", "scanorama", tuning=Tuning(0.5, 2))
    steps = {stage["step"]: stage["options"] for stage in recipe.describe()}
    assert list(steps)[-3:] == ["floored_sphering", "drop_controls", "on_components"]
    assert (steps["normalize"]["epsilon"], steps["floored_sphering"]["floor"]) == (0.5, 2)
    assert len(correct_profiles(screen, method=recipe)) == 320


def test_the_overall_scores_are_the_two_versions_formulas(screen, tmp_path):
    options = dict(methods="combat", maps="none")
    published = pivot(compare_methods(screen, tmp_path / "a", protocol="published", **options)).loc["combat"]
    batch = published[["batch_asw", "graph_connectivity", "kbet", "ilisi"]].mean()
    biology = published[["clisi", "nmi", "ari", "label_asw", "negcon_map", "nonrep_map"]].mean()
    assert published["overall"] == pytest.approx(0.4 * batch + 0.6 * biology)

    # Of one compound's wells, only four are left.
    thinned = screen.take(np.delete(np.arange(len(screen)), np.flatnonzero(screen.design.label == 0)[2:-2]))
    found = compare_methods(thinned, tmp_path / "b", protocol="preprint", draws=0, **options)
    scores = found.scores.query("method == 'combat'").set_index("metric")
    thirteen = [name for name in METRICS if name not in ("cross_batch_map", "negcon_map", "nonrep_map")]
    assert len(thirteen) == 13
    assert scores["value"]["overall"] == pytest.approx(scores["value"][thirteen].mean())
    assert scores["n_labels"][["nmi", "map"]].tolist() == [29, 30]
    assert "Fisher" in scores["note"]["fraction_significant"]


def test_the_search_draws_from_the_preprints_ranges():
    powers = np.log10(search.draw(500, 0))
    np.testing.assert_allclose([powers.min(0), powers.max(0)], [[-4, -6], [1, 1]], atol=0.1)
    assert PROTOCOLS["preprint"].draws == 25


def test_the_compounds_that_choose_epsilon_and_lambda_are_not_scored(screen, tmp_path):
    found = compare_methods(screen, tmp_path, protocol="normalisation", draws=6, maps="none")
    scores, chosen = pivot(found), found.search.query("chosen")
    assert set(scores.index) == {"raw", "mad", "sphering", "mad+sphering", "shuffled"}
    assert set(found.scores.query("metric == 'map'")["n_labels"]) == {20}
    assert chosen["tuning_map"].item() == found.search["tuning_map"].max()
    assert chosen["held_out_map"].item() == pytest.approx(scores["cross_batch_map"]["mad+sphering"], abs=0.01)
    assert scores["map"]["mad"] > scores["map"]["raw"] + 0.1
    assert scores["pcr"]["raw"] == 0 < scores["pcr"]["mad"]
    assert len(pd.read_csv(tmp_path / "search.csv")) == 6


def test_wells_that_the_preprint_drops_are_named_and_scored_for_no_method(screen, tmp_path):
    matrix = screen.matrix.copy()
    matrix[np.flatnonzero(screen.design.label >= 0)[:3], 0] = 1e9
    found = compare_methods(
        screen.with_matrix(matrix), tmp_path, protocol="preprint", draws=0, methods="auto", maps="none"
    )
    assert set(found.scores.query("metric == 'ilisi'")["n_wells"]) == {317}
    assert [len(note.items) for note in found.notes if "outliers" in note.reason] == [3]


def test_a_screen_that_a_protocol_cannot_take_is_told_why(small_screen, tmp_path):
    with pytest.raises(InputError, match="needs negative controls"):
        compare_methods(small_screen(controls=0).profiles, tmp_path / "a", protocol="published")
    assert not (tmp_path / "a").exists()
    with pytest.raises(InputError, match="--draws 0"):
        compare_methods(small_screen(compounds=8).profiles, tmp_path / "b", protocol="preprint")
    with pytest.raises(InputError, match=r"No metric applies.*no label is in two batches.*5 wells"):
        compare_methods(small_screen(shared_compounds=False).profiles, tmp_path / "b", protocol="preprint", draws=0)
    with pytest.raises(InputError, match="applies to the preprint"):
        compare_methods(small_screen().profiles, tmp_path / "c", draws=5)
