import numpy as np
import pytest

from phenoatlas import InputError, load
from phenoatlas.profiles.roles import describe_roles


@pytest.fixture
def roles(table):
    return lambda options=None, **columns: describe_roles(table(np.eye(4), options, **columns).roles)


def test_the_first_label_that_is_filled_in_wins_in_any_letter_case(roles):
    assert roles(pert_iname=list("wxyz"), BROAD_SAMPLE=list("abcd"))["label"] == "BROAD_SAMPLE"
    assert roles(pert_iname=list("wxyz"), broad_sample=["a", None, None, None])["label"] == "pert_iname"


def test_a_dose_joins_the_label_only_if_it_varies(roles):
    assert roles(Compound=list("aabb"), Concentration=[1, 2, 1, 2])["label"] == "Compound + Concentration"
    assert roles(Compound=list("aabb"), Concentration=[1, 1, 2, 2])["label"] == "Compound"


@pytest.mark.parametrize("name", ["DMSO", "dmso", "0.1% DMSO", "Vehicle", "JCP2022_033924"])
def test_controls_are_recognised_by_their_label(roles, name):
    assert roles(treatment=[name, "taxol in DMSO", "b", "c"])["control"] == f"treatment = {name}"


def test_the_control_column_beats_the_solvent_and_blank_is_no_perturbation(table):
    columns = dict(broad_sample=[None, "NA", "a", None], control_type=["negcon", "NegCon", None, None], solvent="DMSO")
    wells = table(np.eye(4), Plate="P", Well=["A1", "A2", "A3", "A4"], **columns)
    assert wells.design.control.tolist() == [True, True, False, False]
    assert wells.design.label.tolist() == [-1, -1, 0, -1]
    assert wells.notes[-1].items == ("P A04",)


def test_a_label_is_one_however_it_is_typed_but_a_gene_keeps_its_case(table):
    wells = table(np.eye(6), Compound=["Taxol", "taxol", "taxol.", "taxol", "dmso", "DMSO"], gene=["Myc", "MYC"] * 3)
    assert wells.design.label.tolist() == [0, 0, 0, 0, -1, -1]
    assert wells.notes[0].items == ("Taxol as taxol", "dmso as DMSO", "taxol. as taxol")
    assert load(wells, label="gene", control="none").design.label.max() == 1


def test_positive_controls_are_not_negative_ones(table):
    design = table(
        np.eye(3), Compound=list("abc"), pert_type="control", control_type=["negcon", "poscon_cp", ""]
    ).design
    assert (design.control.tolist(), design.positive.tolist()) == ([True, False, False], [False, True, False])


def test_the_batch_is_the_first_column_that_varies(roles):
    assert roles(Source="s", Batch=list("aabb"), Plate=list("wxyz"))["batch"] == "Batch"
    assert roles(Source="s", Batch="b", Plate=list("wxyz"))["batch"] == "Plate"
    assert roles(Source="s", Plate="p")["batch"] == "none"


def test_a_barcode_reused_in_another_lab_is_another_plate(table):
    assert table(np.eye(4), Source=list("aabb"), Plate="001").design.plate_names.tolist() == ["a / 001", "b / 001"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"control": "Compound=water"}, "no well has Compound = 'water'. The values present are: a, b"),
        ({"control": "water"}, "takes COLUMN=VALUE"),
        ({"label": "drug"}, "--label: no column is named 'drug'. The columns are: Compound"),
        ({"within": "Compound"}, "cannot be both the label and --within"),
    ],
)
def test_mistakes_are_named(roles, options, message):
    with pytest.raises(InputError, match=message):
        roles(options, Compound=list("aabb"))


def test_an_unrecognised_label_lists_the_candidates(roles):
    with pytest.raises(InputError, match="the candidates are: clone"):
        roles({"need_label": True}, clone=list("aabb"), Plate=list("PQPQ"))
