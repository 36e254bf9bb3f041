import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoatlas import InputError, simulate

QUIET = dict(batch_effect=0, nonlinear_effect=0, plate_effect=0, position_effect=0, redundant_share=0, correlation=0)
SMALL = dict(wells=96, controls=32, compounds=32, features=150)


def planted(effect, **design):
    """What turning an effect on adds to each well, in units of the noise, and the screen."""
    design = QUIET | SMALL | design
    off, on = simulate(**design | dict.fromkeys(effect, 0)), simulate(**design | effect)
    noise = simulate(**design | dict.fromkeys(effect, 0) | {"effect": 0}).profiles.matrix.std(0)
    return (on.profiles.matrix - off.profiles.matrix) / noise, on


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis))


def means(values, by):
    return pd.DataFrame(values).groupby(by).mean()


def test_a_seed_gives_the_screen_that_it_always_gave():
    screen = simulate(seed=7, doses=(1, 10), wells=96, features=20, compounds=30)
    metadata = screen.profiles.metadata
    assert screen.profiles.matrix[[0, 500, -1], [0, 7, -1]] == pytest.approx([10.177194, 4.230117, 14.704889], 1e-5)
    assert metadata["Metadata_Count_Cells"].sum() == 1383518
    assert list(metadata["Metadata_Compound"][:3]) == ["compound_0019", "DMSO", "DMSO"]
    assert screen.truth["strength"].sum() == pytest.approx(8.2236703)


@pytest.mark.parametrize("design", [SMALL, dict(scenario=3, scale=0.001, features=5)])
def test_the_seed_alone_decides(design, monkeypatch):
    first, other = simulate(**design, seed=1), simulate(**design, seed=2)
    monkeypatch.setattr("phenoatlas.profiles.blocks.cores", lambda: 3)
    again = simulate(**design, seed=1)
    assert np.array_equal(first.profiles.matrix, again.profiles.matrix)
    assert first.profiles.metadata.equals(again.profiles.metadata)
    assert not np.allclose(first.profiles.matrix, other.profiles.matrix)
    assert not first.truth["active"].equals(other.truth["active"])


@pytest.mark.parametrize("design", [{}, dict(scenario=5, scale=0.001, wells=None, controls=None, compounds=None)])
def test_compounds_move_their_wells_as_the_truth_says(design):
    shift, screen = planted(dict(effect=1), crosstalk=0, mechanisms=3, **design)
    label = screen.profiles.metadata[screen.profiles.roles.label[0]]
    truth = screen.truth.set_index(label.name)
    assert rms(shift, 1) == pytest.approx(label.map(truth["strength"]).fillna(0), rel=0.25, abs=1e-4)
    assert ((truth["strength"] > 0) == truth["active"]).all()
    signatures = means(shift, label)
    assert np.allclose(shift, signatures.loc[label], atol=1e-3)
    active = truth[truth["active"]]
    alike, mechanism = np.corrcoef(signatures.loc[active.index]), active["mechanism"].to_numpy()
    same = mechanism[:, None] == mechanism
    assert alike[same & ~np.eye(len(same), dtype=bool)].mean() == pytest.approx(0.8**2, abs=0.08)
    assert abs(alike[~same].mean()) < 0.12


def test_the_shares_of_active_and_toxic_compounds_and_their_cell_counts():
    screen = simulate(compounds=400, features=1, active_share=0.5, toxic_share=0.4)
    truth, metadata = screen.truth.set_index("Metadata_Compound"), screen.profiles.metadata
    assert truth["active"].sum() == 200
    assert truth["toxic"].sum() == truth["toxic"][truth["active"]].sum() == pytest.approx(80, abs=20)
    cells = metadata.groupby("Metadata_Compound")["Metadata_Count_Cells"].mean()
    assert ((cells < 0.4 * cells["DMSO"])[truth.index] == truth["toxic"]).all()
    assert not simulate(features=1, active_share=0).truth["active"].any()


@pytest.mark.parametrize(("effect", "column"), [("plate_effect", "Plate"), ("position_effect", "Well")])
def test_plates_and_positions_shift_by_the_size_asked(effect, column):
    shift, screen = planted({effect: 0.7})
    by = screen.profiles.metadata[f"Metadata_{column}"]
    assert np.allclose(shift, means(shift, by).loc[by], atol=1e-3)
    assert rms(shift) == pytest.approx(0.7, rel=0.1)


def test_batches_differ_less_within_a_lab_and_labs_less_with_one_microscope():
    shift, screen = planted(dict(batch_effect=1), labs=4)
    centres = means(shift, screen.profiles.metadata["Metadata_Batch"]).to_numpy()
    # The second batch shares the first's lab, the fifth its microscope, the third neither.
    expected = np.sqrt(2 * np.cumsum([0.4**2, 0.7**2, 0.6**2]))
    assert rms(centres[[1, 4, 2]] - centres[0], 1) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("effect", ["nonlinear_effect", "crosstalk"])
def test_two_effects_survive_standardising_each_plate(effect):
    def standardised(**effects):
        plates = simulate(**QUIET | SMALL | effects).profiles.matrix.reshape(12, 96, -1)
        return (plates - plates.mean(1, keepdims=True)) / plates.std(1, keepdims=True)

    plain = standardised()
    assert rms(standardised(batch_effect=1, plate_effect=1) - plain) < 1e-3
    assert rms(standardised(**{effect: 0.6}) - plain) > 0.15


def test_noise_has_its_tails_correlation_and_near_copies():
    def noise(**options):
        values = simulate(**QUIET | dict(features=40, effect=0) | options).profiles.matrix
        return (values - values.mean(0)) / values.std(0)

    assert (abs(noise(tails=3)) > 4).mean() > 20 * (abs(noise(tails=200)) > 4).mean()
    pairs = np.triu_indices(40, 1)
    assert rms(np.corrcoef(noise().T)[pairs]) < 0.03
    assert rms(np.corrcoef(noise(correlation=0.8).T)[pairs]) > 0.15
    assert (np.corrcoef(noise(redundant_share=0.25).T)[pairs] > 0.98).sum() == 10


def test_the_response_rises_with_dose_and_levels_off():
    shift, screen = planted(dict(effect=1), doses=(0.01, 1, 100), compounds=20, active_share=1)
    metadata = screen.profiles.metadata
    assert screen.profiles.roles.label == ("Metadata_Compound", "Metadata_Dose")
    size = pd.Series(rms(shift, 1)).groupby([metadata["Metadata_Compound"], metadata["Metadata_Dose"]]).mean().unstack()
    assert size.loc["DMSO"].dropna().to_dict() == {0: 0}
    relative = size.drop(index="DMSO", columns=0).to_numpy() / screen.truth[["strength"]].to_numpy()
    assert (np.diff(relative) > 0).all()
    assert np.median(relative, 0) == pytest.approx([0, 0.5, 1], abs=0.15)


def test_layouts():
    def metadata(**options):
        return simulate(features=1, compounds=352, **options).profiles.metadata

    def most(table, column):
        return table[table["Metadata_Compound"] != "DMSO"].groupby("Metadata_Compound")[column].nunique().max()

    assert most(metadata(layout="fixed"), "Metadata_Well") == 1 < most(metadata(), "Metadata_Well")
    assert most(metadata(shared_compounds=False), "Metadata_Batch") == 1
    assert most(metadata(), "Metadata_Batch") == 6
    edge = metadata(control_layout="edge").query("Metadata_Compound == 'DMSO'")
    assert set(edge["Metadata_Well"].str[1:]) == {"01", "24"}


@given(st.integers(1, 3), st.integers(1, 2), st.sampled_from([96, 384, 1536]), st.integers(0, 95), st.integers(1, 50))
def test_any_design_has_the_shape_asked(labs, batches, wells, controls, compounds):
    design = dict(labs=labs, batches_per_lab=batches, wells=wells, controls=controls, compounds=compounds)
    profiles = simulate(**design, plates_per_batch=1, features=2).profiles
    plates = profiles.metadata.groupby("Metadata_Plate")
    assert list(plates["Metadata_Well"].nunique()) == [wells] * (labs * batches)
    assert profiles.design.control.sum() == controls * labs * batches
    assert np.isfinite(profiles.matrix).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(wells=100), "96, 384 or 1536"),
        (dict(labs=0), "labs of 1 or more"),
        (dict(features=0), "features of 1 or more"),
        (dict(controls=384), "0 to 383"),
        (dict(active_share=1.5), "0 to 1"),
        (dict(effect=float("nan")), "0 or more"),
        (dict(seed=-1), "0 or more"),
        (dict(tails=2), "above 2"),
        (dict(doses=(0, 1)), "above 0"),
        (dict(layout="random"), "shuffled, fixed"),
        (dict(control_layout="middle"), "scattered, edge"),
        (dict(shared_compounds=False, compounds=2), "at least 6 compounds"),
        (dict(plates=3), "Unknown option 'plates'"),
        (dict(scale=1), "needs a scenario"),
        (dict(scenario=1, labs=2), "fixes the design"),
        (dict(scenario=0), "no scenario 0"),
        (dict(scenario=1, scale=0), "above 0"),
        (dict(scenario=1, scale=float("nan")), "above 0"),
        (dict(scenario=1, features=0), "features of 1 or more"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**options)
