import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoatlas.errors import InputError
from phenoatlas.profiles.read import read_profiles


def column(profiles, name):
    return [value if value == value else None for value in profiles.metadata[f"Metadata_{name}"]]


@given(
    wells=st.lists(st.sampled_from(["a", "b", "c", "NA", None]), max_size=8),
    rows=st.lists(
        st.tuples(st.sampled_from(["a", "b", "d", "NA", ""]), st.sampled_from(["x", "y", "z", ""])), max_size=9
    ),
)
def test_a_join_agrees_with_brute_force_and_never_adds_rows(tmp_path_factory, wells, rows):
    wells, rows = ["a", *wells], [("a", "x"), *rows]
    path = tmp_path_factory.mktemp("join") / "table.csv"
    pd.DataFrame(rows, columns=["compound", "moa"]).to_csv(path, index=False)
    profiles = read_profiles(pd.DataFrame({"Metadata_Compound": wells, "f": 1.0}), annotations=[path])
    expected = ["|".join(dict.fromkeys(moa for name, moa in rows if name == well and moa)) or None for well in wells]
    assert column(profiles, "moa") == expected


@pytest.mark.parametrize("name", ["table.csv", "table.xlsx", "table.parquet"])
def test_the_key_is_found_by_its_values_and_the_match_rate_is_reported(plate, save, noted, name):
    table = pd.DataFrame({"pert_type": "trt", "drug name": ["Taxol", "aspirin", "other"], "purity": ["1", "2", "3"]})
    wells = plate(pert_type="trt", Compound=["taxol", "taxol", "aspirin", "new", None, "aspirin"])
    profiles = read_profiles(wells, annotations=[path := save(name, table)])
    assert column(profiles, "purity") == ["1", "1", "2", None, None, "2"]
    assert noted(profiles, "joined on Compound; 2 of 3 values and 4 of 6 wells matched") == ["new"]
    assert profiles.files == (path,)


def test_inchikeys_fall_back_to_their_first_block(plate, save, noted):
    a, b, c, flat, stereo, mirror = "A" * 14, "B" * 14, "C" * 14, "-UHFFFAOYSA-N", "-SSSSSSSSSA-N", "-MMMMMMMMSA-N"
    keys = [a + stereo, b + stereo, c + flat, "D" * 14 + flat, None, a + stereo]
    rows = [(a + stereo, "exact"), (a + flat, "racemic"), (b + flat, "flat"), (c + stereo, "one"), (c + mirror, "two")]
    table = pd.DataFrame(rows, columns=["standard_inchi_key", "target"])
    profiles = read_profiles(plate(InChIKey=keys), annotations=save("table.csv", table))
    assert column(profiles, "target") == ["exact", "flat", "one|two", None, None, "exact"]
    assert noted(profiles, "2 InChIKeys matched on their first block") == []
    assert noted(profiles, "share a first block") == [c]


def test_a_plate_listed_under_several_batches(plate, save):
    path = save("table.tsv", "Batch\tAssay_Plate_Barcode\tTime\tRun\nb1\tP1\t48\tx\nb2\tP1\t48\ty\nb2\tP2\t24\tz\n")
    with_batch = read_profiles([plate("P1", Batch="b1"), plate("P2", 1, Batch="b1")], annotations=[path])
    assert (column(with_batch, "Time")[::6], column(with_batch, "Run")[::6]) == (["48", "24"], ["x", "z"])
    without = read_profiles(plate("P1"), annotations=[path])
    assert (column(without, "Time")[0], column(without, "Run")[0]) == ("48", "x|y")
    assert "Metadata_Batch" not in without.metadata


def test_doses_and_wells_narrow_the_key(plate, save):
    by_dose = save("dose.csv", "Details;;Values\ncompound;concentration;viable\nx;0,1;9,5\nx;10;2\n")
    by_well = save("well.csv", "plate,well,remark\nP1,A1,bubble\nP2,A2,dry\n")
    wells = plate(Compound="x", Dose=pd.Series([0.1, 10, 3, 3, 3, 3], dtype="float32"))
    profiles = read_profiles(wells, annotations=[by_dose, by_well])
    assert column(profiles, "viable")[:3] == ["9.5", "2", None]
    assert column(profiles, "remark")[:2] == ["bubble", None]


def test_the_profiles_own_values_stay_and_their_blanks_are_filled(plate, save):
    given = read_profiles(plate(Compound=list("aabbcc"), MoA=["own", "own", None, None, None, None]))
    profiles = read_profiles(given, annotations=[save("table.csv", "compound,moa\na,new\nb,new\n")])
    assert column(profiles, "MoA") == ["own", "own", "new", "new", None, None]
    assert column(given, "MoA")[2] is None


def test_a_table_about_other_compounds_is_refused(plate, save):
    path = save("table.csv", "compound,pert_type,moa\nu,trt,1\nv,trt,2\nw,trt,3\n")
    with pytest.raises(InputError, match=r"table\.csv: it shares no id"):
        read_profiles(plate(Compound="x", pert_type="trt"), annotations=[path])
