from dataclasses import replace

import numpy as np
import pytest

from phenoatlas import InputError, Recipe, correct_profiles
from phenoatlas.atlas.plan import plan
from phenoatlas.correct.plates import AlignPlates
from phenoatlas.correct.signal import space
from phenoatlas.correct.signal.step import SignalFilter
from phenoatlas.prepare.normalize import Normalize
from phenoatlas.profiles.groups import group_means, unit

SETTINGS = dict(ridge=0.6, shrinkage=0.2, contrast=3.0)


def cosine_of_replicates(wells, groups):
    directions = unit(wells.matrix)
    same = (groups[:, None] == groups) & (groups >= 0) & ~np.eye(len(groups), dtype=bool)
    return (directions @ directions.T)[same].mean()


def test_auto_beats_harmony_across_labs(small_screen, retrieval):
    raw = small_screen(labs=3, active_share=1, effect=0.5).profiles
    auto, harmony = (retrieval(correct_profiles(raw, method=method)) for method in ("auto", "harmony"))
    assert auto > 1.3 * harmony


def test_maps_undo_a_lab_that_mixes_the_features(table, retrieval):
    rng = np.random.default_rng(0)
    matrix = np.tile(rng.normal(size=(150, 12)), (2, 1)) + 0.2 * rng.normal(size=(300, 12))
    matrix[150:] = matrix[150:] @ (np.eye(12) + 0.4 * rng.normal(size=(12, 12)))
    wells = table(matrix, Source=np.repeat(["a", "b"], 150), Compound=np.tile(np.arange(150).astype(str), 2))
    step = SignalFilter()
    assert retrieval(step.fit_transform(wells)) > 0.2 + retrieval(SignalFilter(ridge=np.inf).fit_transform(wells))


@pytest.mark.parametrize("directions", [384, 20], ids=["every direction", "only the leading ones"])
def test_a_faint_signal_is_found_beside_loud_noise(table, retrieval, monkeypatch, directions):
    monkeypatch.setattr(space, "MOST_DIRECTIONS", directions)
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(400, 40)) * np.where(np.arange(40) < 10, 6, 0.5)
    matrix[:, 10:18] += np.tile(rng.normal(size=(100, 8)), (4, 1))
    wells = table(matrix, Source=np.repeat(list("abcd"), 100), Compound=np.tile(np.arange(100).astype(str), 4))
    assert retrieval(wells) < 0.1
    assert retrieval(SignalFilter().fit_transform(wells)) > 0.45


def test_the_fit_does_not_grade_itself(table):
    """A fit that has seen the replicates makes noise agree; the cross-fitted result does not."""
    noise = np.random.default_rng(0).normal(size=(200, 150))
    wells = table(noise, Source=np.repeat(list("abcd"), 50), Compound=np.tile(np.arange(50).astype(str), 4))
    step = SignalFilter(**SETTINGS)
    assert abs(cosine_of_replicates(step.fit_transform(wells), wells.design.label)) < 0.02
    step.state["0.anchor_folds"][:] = -1
    assert cosine_of_replicates(step.transform(wells), wells.design.label) > 0.1


def test_a_new_lab_is_not_graded_by_its_own_map_either(table):
    noise = np.random.default_rng(0).normal(size=(200, 150))
    wells = table(noise, Source=np.repeat(list("abcd"), 50), Compound=np.tile(np.arange(50).astype(str), 4))
    step = SignalFilter(**SETTINGS)
    old, new = step.fit_transform(wells.take(np.arange(150))), step.transform(wells.take(np.arange(150, 200)))
    consensus = unit(group_means(old.matrix, old.design.label))[new.design.label]
    assert abs(np.mean(np.sum(consensus * unit(new.matrix), 1))) < 0.04


def test_position_is_not_learnt_as_biology(small_screen):
    """With one plate map throughout and nothing active, replicates share only their position."""
    design = dict(labs=3, wells=384, controls=32, compounds=352, plates_per_batch=1, layout="fixed", active_share=0)
    wells = Normalize().fit_transform(small_screen(**design, position_effect=0.6).profiles)
    before, after = (
        cosine_of_replicates(each, wells.design.label) for each in (wells, SignalFilter().fit_transform(wells))
    )
    assert after < before / 2


def test_cross_validation_drops_the_weighting_where_every_direction_carries_signal(table):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(120, 100)) * np.where(np.arange(100) < 3, 4, 0.55)
    wells = table(
        np.tile(signal, (3, 1)) + rng.normal(size=(360, 100)), Compound=np.tile(np.arange(120).astype(str), 3)
    )
    assert SignalFilter().fit(wells).state["0.settings"][2] < SETTINGS["contrast"]


def test_row_order_does_not_matter_and_the_fit_can_be_restored(small_screen, tmp_path):
    raw = small_screen().profiles
    order, recipe = np.random.default_rng(0).permutation(len(raw)), plan(raw)
    np.testing.assert_allclose(
        correct_profiles(raw.take(order)).matrix, recipe.fit_transform(raw).matrix[order], atol=2e-3
    )
    recipe.save_state(tmp_path / "state")
    new = replace(raw, metadata=raw.metadata.replace({"lab_2": "lab_9", "plate_3": "plate_9"}))
    restored = Recipe.restore(recipe.describe(), tmp_path / "state")
    np.testing.assert_array_equal(restored.transform(new).matrix, recipe.transform(new).matrix)


def test_only_plates_with_the_same_contents_are_aligned(table):
    rng = np.random.default_rng(0)
    plate, names = np.repeat(["P", "Q", "R"], 40), np.concatenate([np.arange(40), np.arange(40), np.arange(40, 80)])
    matrix = rng.normal(size=(120, 5)) * np.repeat([1, 2, 3], 40)[:, None] + np.repeat([0, 4, 9], 40)[:, None]
    aligned = (
        AlignPlates().fit_transform(table(matrix, Plate=plate, Compound=names.astype(str))).matrix.reshape(3, 40, 5)
    )
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(aligned[0], 0), statistic(aligned[1], 0), atol=1e-4)
    np.testing.assert_allclose(aligned[2], matrix[80:], atol=0.25)


def test_a_plate_map_does_not_make_its_compounds_alike(small_screen, retrieval):
    design = dict(labs=3, plates_per_batch=4, compounds=320, active_share=0, position_effect=0)
    screens = [small_screen(**design, seed=seed).profiles for seed in range(3)]
    auto, none = (
        np.mean([retrieval(correct_profiles(raw, method=name)) for raw in screens]) for name in ("auto", "none")
    )
    assert auto < 1.25 * none


@pytest.mark.parametrize("option", [{"ridge": 0}, {"shrinkage": 0}, {"contrast": -1}])
def test_bad_settings_are_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        SignalFilter(**option)
