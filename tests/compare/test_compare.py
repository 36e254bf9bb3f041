from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pytest

from phenoatlas import InputError, Recipe
from phenoatlas.atlas.plan import plan
from phenoatlas.compare.ranking import held_out
from phenoatlas.compare.run import compare_methods
from phenoatlas.correct.registry import METHODS
from phenoatlas.profiles.step import Step


@dataclass(kw_only=True)
class Change(Step):
    name = "change_for_a_test"
    change: Any

    def _fit(self, profiles):
        return {}

    def _transform(self, profiles):
        return profiles.with_matrix(self.change(profiles))


def then(screen, name, change):
    return Recipe.of([*(step for step, _ in plan(screen, "none").stages), Change(change=change)], name)


def run(screen, out, methods="combat,sphering", **options):
    found = compare_methods(screen, out, methods=methods, maps="none", **options)
    assert not found.scores.isna().any(axis=None) and not found.ranking.isna().any(axis=None)
    return found


@pytest.fixture(scope="module")
def screen(small_screen):
    return small_screen(compounds=40, effect=1, active_share=0.7, features=30).profiles


def test_the_default_run_ranks_every_quick_method_and_writes_what_it_returns(screen, tmp_path):
    before = screen.to_pandas()
    found = run(screen, tmp_path, "quick")
    quick = {name for name, method in METHODS.items() if not method.extra}
    assert set(found.ranking["method"]) == {"auto", "uncorrected", "shuffled", *quick}
    assert set(found.skipped.query("metric == 'all'")["method"]) == {"desc", "scvi"}
    assert found.ranking["cross_batch_map"].is_monotonic_decreasing
    assert found.recommendation.method == found.ranking["method"][0]
    assert found.ranking["share_best"].sum() == pytest.approx(1)
    assert (found.scores["low"] <= found.scores["value"] + 1e-9).all()
    assert (found.scores["value"] <= found.scores["high"] + 1e-9).all()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv", keep_default_na=False), found.scores)
    assert screen.to_pandas().equals(before)


def test_a_method_that_removes_a_planted_effect_is_recommended(screen, tmp_path):
    rng, design = np.random.default_rng(0), screen.design
    # Only treated wells are shifted, so centring on the controls does not help.
    shift = 3 * rng.normal(size=(2, 30))[design.batch] * ~design.control[:, None] * screen.matrix[design.control].std(0)
    found = run(screen.with_matrix(screen.matrix + shift), tmp_path)
    advice = found.recommendation
    assert (advice.method, advice.evidence, advice.rivals) == ("combat", True, ())
    assert advice.gain[1] > 0.02


def test_collapsed_and_shuffled_data_rank_last_and_get_no_overall_score(small_screen, tmp_path):
    screen, rng = small_screen(compounds=40, effect=0.6, batch_effect=3).profiles, np.random.default_rng(0)
    cheats = {
        "zeros": lambda wells: 0 * wells.matrix,
        "constant": lambda wells: 0 * wells.matrix + 1,
        "noise": lambda wells: rng.normal(size=wells.matrix.shape),
        "permuted": lambda wells: rng.permutation(wells.matrix),
        "batch means": lambda wells: rng.normal(size=(2, len(wells.features)))[wells.design.batch],
    }
    found = run(screen, tmp_path, ["combat", *(then(screen, *cheat) for cheat in cheats.items())])
    real = {"combat", "uncorrected"}
    assert set(found.ranking["method"][:2]) == set(found.ranking.query("above_chance")["method"]) == real
    assert set(found.scores.query("metric == 'overall'")["method"]) == real
    assert found.skipped.query("metric == 'overall'")["reason"].str.contains("no better than chance").sum() == 6
    mixing = found.scores.query("metric == 'ilisi'").set_index("method")["value"]
    assert mixing["shuffled"] > mixing["uncorrected"]


def test_pure_noise_is_not_ranked_not_even_after_auto(small_screen, tmp_path):
    found = run(small_screen(active_share=0, features=30).profiles, tmp_path, "auto,combat")
    assert found.ranking.empty and not found.recommendation.evidence
    assert "better than chance" in found.recommendation.reason


def test_auto_gets_no_credit_for_making_plates_of_one_map_alike(small_screen, tmp_path):
    design = dict(labs=3, plates_per_batch=4, compounds=320, layout="fixed", position_effect=0)
    found = run(small_screen(active_share=0, features=100, **design).profiles, tmp_path, "auto")
    retrieval = found.scores.query("metric == 'cross_batch_map'").set_index("method")["value"]
    assert retrieval["auto"] < 1.4 * retrieval["uncorrected"]
    assert found.ranking.empty and not found.recommendation.evidence


def test_the_placebo_leaves_a_real_gain_standing(screen, tmp_path):
    ranking = run(screen, tmp_path, "auto").ranking.set_index("method")
    assert ranking["above_chance"]["auto"] and ranking["placebo_gain"]["auto"] < ranking["gain"]["auto"]


def test_a_few_compounds_give_scores_but_no_ranking(small_screen, tmp_path):
    found = run(small_screen(compounds=4, effect=2, active_share=1).profiles, tmp_path)
    assert found.ranking.empty and found.recommendation.reason.startswith("Under 5 compounds")
    assert {"cross_batch_map", "overall"} <= set(found.scores["metric"])


def test_the_choice_does_not_grade_itself():
    rng = np.random.default_rng(0)
    equals = [rng.normal(size=(12, 50)) for _ in range(100)]
    assert np.mean([scores.mean(1).max() for scores in equals]) > 0.2
    assert np.mean([held_out(scores, np.arange(50), 0).mean() for scores in equals]) == pytest.approx(0, abs=0.05)
    equals[0][3] += 2
    np.testing.assert_allclose(held_out(equals[0], np.arange(50), 0), equals[0][3])


def test_failures_and_missing_extras_are_reported_and_the_rest_go_on(screen, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "scvi", replace(METHODS["scvi"], modules=("no_such_module",)))
    broken = then(screen, "broken", lambda wells: 1 / 0), then(screen, "holes", lambda wells: wells.matrix * np.nan)
    found = run(screen, tmp_path, ["scvi", *broken, "combat"])
    reasons = found.skipped.query("metric == 'all'").set_index("method")["reason"]
    assert 'pip install ".[deep]"' in reasons["scvi"]
    assert "ZeroDivisionError" in reasons["broken"] and "missing or infinite" in reasons["holes"]
    assert set(found.ranking["method"]) == {"combat", "uncorrected", "shuffled"}


def test_one_batch_ranks_what_needs_no_batches(screen, tmp_path):
    found = run(screen, tmp_path, batch="none")
    assert set(found.ranking["method"]) == {"sphering", "uncorrected", "shuffled"}
    assert "another plate" in found.recommendation.reason
    assert set(found.skipped.query("metric in ['all', 'ilisi']")["reason"]) == {
        "There is one batch.",
        "there is one batch",
    }
    scores = found.scores.query("method == 'sphering'").set_index("metric")["value"]
    assert scores["overall"] == pytest.approx(scores["biology_score"])


def test_no_controls_a_batch_of_one_well_a_constant_feature_and_an_empty_well(small_screen, tmp_path):
    frame = small_screen(controls=0, compounds=40, effect=2, features=30).profiles.to_pandas().assign(constant=1.0)
    frame.loc[0, "Metadata_Source"] = "a lab of one well"
    frame.loc[1, ~frame.columns.str.startswith("Metadata_")] = np.nan
    found = run(frame, tmp_path, "combat,sphering,harmony")
    assert set(found.ranking.query("above_chance")["method"]) == {"combat", "harmony", "uncorrected"}
    assert "negative controls" in found.skipped.query("method == 'sphering'")["reason"].item()
    assert set(found.scores.query("metric == 'ilisi'")["n_wells"]) == {383}


def test_batches_that_share_no_labels_are_not_ranked_by_mixing(small_screen, tmp_path):
    found = run(small_screen(shared_compounds=False, effect=2).profiles, tmp_path)
    assert found.ranking.empty and "overall" not in set(found.scores["metric"])
    assert found.recommendation.method == "auto"
    assert found.recommendation.reason.startswith("No label is in two batches")
    assert {"ilisi", "nonrep_map"} <= set(found.scores["metric"])


def test_a_few_shared_labels_do_not_vouch_for_a_method_that_may_erase_the_rest(screen, tmp_path):
    frame = screen.to_pandas()
    frame["Metadata_Compound"] += np.where(screen.design.label >= 6, frame["Metadata_Source"], "")
    found = run(frame, tmp_path, "combat,harmony")
    assert found.recommendation.method == "uncorrected"
    assert any("combat, harmony" in note.reason for note in found.notes)


def test_contexts_are_not_replicates_of_one_another(screen, tmp_path):
    first = screen.to_pandas().assign(Metadata_Line="a")
    second = first.assign(Metadata_Line="b", Metadata_Plate=first["Metadata_Plate"] + "b")
    second[list(screen.features)] = 100 - screen.matrix
    both = run(pd.concat([first, second]), tmp_path / "both", "combat", within="Line").ranking.set_index("method")
    alone = run(first, tmp_path / "alone", "combat").ranking.set_index("method")
    for method in ("combat", "uncorrected"):
        assert both["cross_batch_map"][method] == pytest.approx(alone["cross_batch_map"][method], abs=0.02)


def test_rows_in_another_order_give_the_same_scores(screen, tmp_path):
    other = screen.take(np.random.default_rng(0).permutation(len(screen)))
    pd.testing.assert_frame_equal(run(screen, tmp_path / "a").scores, run(other, tmp_path / "b").scores)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "harmoni"}, "Unknown method 'harmoni'"),
        ({"protocol": "final"}, "Unknown protocol"),
        ({"maps": "umap"}, "Unknown kind of map"),
        ({"label": "none"}, "no perturbation has two wells"),
        ({"methods": [Recipe.of([], "shuffled")]}, "Two methods are called"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(screen, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compare_methods(screen, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_command_prints_the_ranking_and_the_verdict(screen, command, tmp_path):
    screen.to_pandas().to_parquet(file := tmp_path / "screen.parquet")
    done = command("compare", file, "--out", tmp_path / "out", "--methods", "combat", "--maps", "none")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[:3] == ["rank", "method", "cross_batch_map"]
    assert "\nUse " in done.stdout and "combat: mAP" in done.stderr
    assert list(pd.read_csv(tmp_path / "out/scores.csv"))[:3] == ["method", "metric", "value"]


def test_real_batches_gain_from_correction(real, tmp_path):
    found = run(real / "jump_moa/jump_moa_3batches.parquet", tmp_path, "combat,harmony")
    assert found.ranking["method"].tolist()[-2:] == ["uncorrected", "shuffled"]
    assert found.recommendation.gain[1] > 0
