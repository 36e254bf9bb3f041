import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycytominer import normalize

from phenoatlas import InputError, correct_profiles
from phenoatlas.prepare.normalize import Normalize


@pytest.mark.parametrize(("method", "theirs"), [("mad", "mad_robustize"), ("zscore", "standardize")])
@pytest.mark.parametrize(("reference", "samples"), [("controls", "Metadata_Compound == 'DMSO'"), ("all", "all")])
def test_matches_pycytominer(small_screen, method, theirs, reference, samples):
    raw = small_screen().profiles
    raw.matrix[::17, 3] = np.nan
    names, plates = list(raw.features), raw.to_pandas().groupby("Metadata_Plate")
    expected = pd.concat(normalize(plate, names, samples=samples, method=theirs) for _, plate in plates)[names]
    found = Normalize(method=method, reference=reference).fit_transform(raw).matrix
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_a_feature_constant_in_one_plates_controls_cannot_swamp_the_rest(small_screen):
    raw = small_screen().profiles
    first = raw.design.plate == 0
    raw.matrix[first & raw.design.control, 0] = raw.matrix[0, 0]
    plate, names = raw.to_pandas()[first], list(raw.features)
    theirs = normalize(plate, names, samples="Metadata_Compound == 'DMSO'", method="mad_robustize")
    assert theirs[names[0]].abs().max() > 1e15
    assert np.abs(Normalize().fit_transform(raw).matrix[:, 0]).max() < 50


def test_one_wild_value_does_not_rule_a_wells_direction(small_screen):
    raw = small_screen(features=200).profiles
    clean = correct_profiles(raw, method="none")
    raw.matrix[5, 40] = 1e12
    wild = correct_profiles(raw, method="none")
    rows = [pd.Series(wells.matrix[5], wells.features) for wells in (clean, wild)]
    assert rows[0].corr(rows[1]) > 0.7


def test_a_pooled_scale_is_steadier_with_few_controls(small_screen):
    raw = small_screen(labs=1, plates_per_batch=12, controls=6, active_share=0, batch_effect=0).profiles

    def unevenness(scale_by):
        spreads = Normalize(scale_by=scale_by).fit_transform(raw).matrix.reshape(12, 96, -1).std(1)
        return np.log(spreads).std(0).mean()

    assert unevenness("screen") < unevenness("plate") / 3


def test_a_plate_without_controls_is_centred_on_its_wells_and_named(small_screen):
    raw = small_screen().profiles
    raw = raw.take(np.flatnonzero(~raw.design.control | (raw.design.plate > 0)))
    result = Normalize().fit_transform(raw)
    np.testing.assert_allclose(np.median(result.matrix[raw.design.plate == 0], axis=0), 0, atol=1e-5)
    assert [note.items for note in result.notes] == [("plate_1",)]


def test_plates_of_one_treatment_each_keep_their_differences(table):
    rng = np.random.default_rng(0)
    kind = np.repeat(["a", "b"], 30)
    wells = table(rng.normal(size=(60, 8)) + 5 * (kind == "b")[:, None], Plate=kind, Compound=kind)
    result = Normalize().fit_transform(wells)
    assert (result.matrix[30:].mean(0) > result.matrix[:30].mean(0) + 1).all()
    assert "cannot be told from biology" in result.notes[0].reason


@given(st.integers(0, 99), st.floats(0.01, 100), st.floats(-50, 50))
def test_a_plates_units_do_not_matter(small_screen, seed, gain, offset):
    raw = small_screen(features=5, seed=seed).profiles
    moved = np.where((raw.design.plate == 1)[:, None], (raw.matrix + offset) * gain, raw.matrix)
    step = Normalize(epsilon=1e-12)
    expected = step.fit_transform(raw).matrix
    np.testing.assert_allclose(step.fit_transform(raw.with_matrix(moved)).matrix, expected, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("option", [{"method": "iqr"}, {"reference": "x"}, {"scale_by": "lab"}, {"epsilon": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Normalize(**option)
