import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoatlas import InputError, correct_profiles, find_hits
from phenoatlas.profiles.groups import group_means, unit


@given(
    labs=st.integers(1, 3),
    plates_per_batch=st.integers(1, 2),
    controls=st.sampled_from([0, 1, 3, 16, 90]),
    compounds=st.sampled_from([3, 25, 60, 600]),
    features=st.sampled_from([1, 3, 40, 130]),
    layout=st.sampled_from(["fixed", "shuffled"]),
    shared_compounds=st.booleans(),
    doses=st.sampled_from([(), (1, 10)]),
)
def test_auto_works_on_every_design(small_screen, **design):
    raw = small_screen(**design).profiles
    before, corrected = raw.matrix.copy(), correct_profiles(raw)
    assert np.isfinite(corrected.matrix).all()
    assert corrected.metadata.equals(raw.metadata)
    assert np.array_equal(raw.matrix, before)
    assert find_hits(corrected)["p_value"].dropna().between(0, 1).all()


def test_batches_that_share_no_treatment_keep_their_biology_unlike_with_combat(table, caplog):
    """Each batch holds one mechanism, so that mixing the batches erases the mechanisms."""
    rng = np.random.default_rng(0)
    batch, control = np.repeat(np.arange(4), 80), np.tile(np.arange(80) < 8, 4)
    effects, shifts = 1.5 * rng.normal(size=(4, 40)), 3 * rng.normal(size=(4, 40))
    matrix = rng.normal(size=(320, 40)) + shifts[batch] + effects[batch] * ~control[:, None]
    names = np.where(control, "DMSO", (np.arange(320) // 4).astype(str))
    wells = table(matrix, Batch=batch.astype(str), Compound=names)

    def separation_of_mechanisms(method):
        centres = group_means(unit(correct_profiles(wells, method=method).matrix), np.where(control, -1, batch))
        return centres.var(0).sum()

    assert separation_of_mechanisms("auto") > 5 * separation_of_mechanisms("combat")
    assert "combat may erase" in caplog.text


def test_a_context_is_never_corrected_away(small_screen):
    frame = small_screen(batch_effect=0, plate_effect=0).profiles.to_pandas()
    features = frame.columns[~frame.columns.str.startswith("Metadata_")]
    other = frame.assign(Metadata_Plate=frame["Metadata_Plate"] + "b")
    other[features[30]] += 6 * frame[features[30]].std()
    corrected = correct_profiles(pd.concat([frame.assign(line="a"), other.assign(line="b")]), within="line").to_pandas()
    gaps = corrected.groupby("Metadata_line")[list(corrected.filter(like="Simulated"))].mean().diff().iloc[1].abs()
    assert gaps.idxmax() == features[30]
    assert gaps.max() > 4


def test_a_well_without_measurements_is_kept_and_named(small_screen):
    raw = small_screen().profiles
    raw.matrix[7] = np.nan
    corrected = correct_profiles(raw)
    assert not corrected.matrix[7].any()
    assert corrected.notes[-1].items == ("plate_1 A08",)


def test_a_method_says_what_it_needs(small_screen):
    with pytest.raises(InputError, match="needs negative controls"):
        correct_profiles(small_screen(controls=0).profiles, method="sphering")
