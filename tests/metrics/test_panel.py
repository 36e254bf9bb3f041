import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoatlas import InputError, correct_profiles
from phenoatlas.metrics import panel
from phenoatlas.metrics.panel import Panel, score_panel
from phenoatlas.metrics.registry import METRICS
from phenoatlas.metrics.replicates import fisher
from phenoatlas.metrics.significance import mean_precision
from phenoatlas.metrics.space import Scoring


@pytest.fixture(scope="module")
def planted(table):
    """Labels with four wells in each of three batches, a signature of some strength, and eight controls a batch."""

    def make(labels=30, signal=1.0, shift=0.0, seed=0, features=20):
        rng = np.random.default_rng(seed)
        label = np.tile(np.append(np.arange(labels).repeat(4), [labels] * 8), 3)
        batch = np.arange(3).repeat(len(label) // 3)
        signatures = rng.normal(size=(labels + 1, features)) * rng.exponential(signal, (labels + 1, 1))
        signatures[-1] = 0
        matrix = signatures[label] + rng.normal(size=(len(label), features))
        matrix += shift * rng.normal(size=(3, features))[batch]
        names = np.where(label == labels, "DMSO", np.char.add("c", label.astype(str)))
        return table(matrix, Compound=names, Batch=batch, Plate=batch)

    return make


def values(profiles, **options):
    return score_panel(profiles, **options).table().set_index("metric")["value"]


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_every_metric_prefers_the_screen_without_the_fault_that_it_measures(planted, distance):
    options = dict(before=planted(shift=3), scoring=Scoring(distance=distance, graph_neighbours=10))
    clean, shifted, weak = (values(planted(**fault), **options) for fault in ({}, {"shift": 2}, {"signal": 0.1}))
    assert list(clean.index) == list(METRICS)
    for name, metric in METRICS.items():
        assert clean[name] > (shifted if metric.kind == "batch" else weak)[name] + 0.02, name


@pytest.mark.parametrize("fill", [0, 1, 1e30])
@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_collapsed_profiles_score_as_chance_on_biology(planted, fill, distance):
    screen, scoring = planted(), Scoring(distance=distance)
    noise = values(planted(signal=0), scoring=scoring)
    collapsed = values(screen.with_matrix(np.full_like(screen.matrix, fill)), scoring=scoring)
    assert collapsed.between(-1, 1).all()
    assert collapsed["label_asw"] <= 0.5
    for name in ("cross_batch_map", "map", "negcon_map", "nonrep_map", "fraction_significant", "ari", "nmi", "clisi"):
        assert collapsed[name] < noise[name] + 0.06, name


def test_row_order_and_a_constant_feature_change_nothing(planted):
    screen = planted(shift=0.5)
    other = screen.take(np.random.default_rng(0).permutation(len(screen)))
    padded = other.with_matrix(np.pad(other.matrix, ((0, 0), (0, 1))), (*other.features, "constant"))
    assert score_panel(other).table().equals(score_panel(screen).table())
    np.testing.assert_allclose(values(padded), values(screen), atol=0.01)


def test_intervals_cover_the_score_of_an_endless_library(planted):
    names = ["cross_batch_map", "label_asw", "batch_asw", "graph_connectivity"]
    tables = [score_panel(planted(seed=seed), metrics=names).table().set_index("metric") for seed in range(40)]
    for name in names:
        truth = np.mean([table["value"][name] for table in tables])
        assert np.mean([table["low"][name] <= truth <= table["high"][name] for table in tables]) >= 0.82, name
        spread = np.std([table["value"][name] for table in tables])
        assert np.mean([table["high"][name] - table["low"][name] for table in tables]) < 2 * 3.92 * spread, name


def test_fishers_method_calls_too_much_noise_and_the_default_does_not(planted):
    screen = planted(labels=300, signal=0)
    chosen = Panel(screen)
    found = chosen.replicates(chosen.take(screen))
    assert np.mean(fisher(found.across, found.label) < 0.05) > 0.08
    assert np.mean(mean_precision(found.across, found.label).p_value < 0.05) <= 0.05
    assert values(screen, metrics=["fraction_significant"]).item() == 0
    assert np.nanmean(found.by_label()) < found.chance() < 1.5 * np.nanmean(found.by_label())


def test_contexts_are_scored_apart(planted, table):
    screen = planted(shift=0.3)
    columns = {name: np.tile(screen.metadata[f"Metadata_{name}"], 2) for name in ("Compound", "Batch", "Plate")}
    # In the second cell line every compound does the opposite, far from the first line's baseline.
    matrix = np.vstack([screen.matrix, 50 - screen.matrix])
    both = table(matrix, {"within": "Line"}, Line=np.repeat(["a", "b"], len(screen)), **columns)
    alone = values(screen.with_matrix(screen.matrix - np.median(screen.matrix[screen.design.control], 0)))
    np.testing.assert_allclose(
        values(both).drop(["nmi", "ari", "isolated_f1"]), alone.drop(["nmi", "ari", "isolated_f1"]), atol=0.01
    )
    assert score_panel(both).estimates["ilisi"].labels == 60


def test_what_does_not_apply_says_why(planted):
    screen = planted()
    one_batch = score_panel(replace(screen, roles=replace(screen.roles, batch=None)))
    assert {one_batch.skipped[name] for name in ("ilisi", "kbet", "pcr", "batch_asw")} == {"there is one batch"}
    assert "other plates" in one_batch.estimates["cross_batch_map"].note
    unshared = score_panel(replace(screen, roles=replace(screen.roles, label=("Metadata_Compound", "Metadata_Batch"))))
    assert unshared.skipped["cross_batch_map"] == unshared.skipped["map"] == "no label is in two batches"
    assert "negative controls" in score_panel(screen.take(np.flatnonzero(~screen.design.control))).skipped["negcon_map"]
    assert "13 wells" in score_panel(screen, scoring=Scoring(fewest_replicates=13)).skipped["nmi"]
    with pytest.raises(InputError, match="no perturbation has two wells"):
        score_panel(screen.take(np.arange(0, 120, 4)))
    with pytest.raises(InputError, match="missing values"):
        score_panel(screen.with_matrix(screen.matrix * np.nan))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 1)), min_size=1, max_size=16),
    st.sampled_from(["cosine", "euclidean"]),
    st.integers(1, 3),
    st.booleans(),
)
def test_any_tiny_design_gives_numbers_or_reasons(table, wells, distance, features, within):
    label, batch, line = np.array([*wells, (1, 0, 0), (1, 1, 0), (2, 0, 1)]).T
    matrix = np.random.default_rng(len(wells)).integers(-1, 2, (len(label), features))
    names = np.array(["DMSO", *"abcd"])[label]
    screen = table(matrix, {"within": "Line"} if within else {}, Compound=names, Batch=batch, Line=line)
    found = score_panel(screen, before=screen, scoring=Scoring(distance=distance))
    assert {*found.estimates, *found.skipped} == set(METRICS)
    assert found.table()[["value", "low", "high"]].astype(float).abs().le(1 + 1e-6).all(axis=None)


def test_a_large_screen_is_scored_on_whole_compounds(planted, monkeypatch):
    monkeypatch.setattr(panel, "MOST_WELLS", 125)
    found = score_panel(planted()).estimates["nmi"]
    assert (found.wells, found.labels) == (120, 10)


def test_memory_is_linear_in_wells(planted):
    def peak(labels):
        screen = planted(labels)
        tracemalloc.start()
        score_panel(
            screen,
            metrics=["ilisi", "label_asw", "kbet", "nmi", "cross_batch_map"],
            scoring=Scoring(distance="euclidean"),
        )
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(600) < 5 * peak(150)


def test_real_batches_mix_better_after_harmony(real):
    file = real / "jump_moa/jump_moa_3batches.parquet"
    before, after = (correct_profiles(file, method=method) for method in ("none", "harmony"))
    gain = values(after, before=before) - values(before, before=before)
    assert (gain[["ilisi", "kbet", "pcr", "batch_asw", "cross_batch_map"]] > 0.01).all()


def test_a_batch_effect_left_in_does_not_help_replicates_that_stay_in_one_lab(table):
    rng, lab = np.random.default_rng(0), np.repeat(np.arange(3), 200)
    matrix = rng.normal(size=(600, 30))
    columns = dict(Batch=(np.arange(600) // 100).astype(str), Compound=(lab * 100 + np.arange(600) % 100).astype(str))
    clean, shifted = (
        score_panel(table(values, **columns), metrics=["cross_batch_map"]).estimates["cross_batch_map"].values[0]
        for values in (matrix, matrix + 3 * rng.normal(size=(3, 30))[lab])
    )
    assert shifted == pytest.approx(clean, abs=0.02)
