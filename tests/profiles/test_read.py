import gzip
import tempfile

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from phenoatlas.datasets.simulate import simulate
from phenoatlas.errors import InputError
from phenoatlas.profiles import parts, text, typed
from phenoatlas.profiles.design import Roles
from phenoatlas.profiles.read import read_profiles
from phenoatlas.profiles.wells import ROW_NAMES

FEATURES = ["Cells_Area", "Nuclei_Shape", "emb_0"]


def assert_reads_as(profiles, frame):
    features = [name for name in frame if not name.startswith("Metadata_")]
    assert list(profiles.features) == features
    assert_array_equal(profiles.matrix, frame[features].to_numpy(np.float32))
    assert profiles.metadata.to_dict("list") == frame.drop(columns=features).to_dict("list")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.tsv", "a.tsv.gz", "a.txt", "a.parquet", "a.xlsx"])
def test_every_format_gives_the_table(plate, save, name):
    frame = plate("00123", Compound=["NA", "a, b", 'say "x"', "é", None, "007"], Dose=[0, 0.5, 1, 2, 3, 4])
    path = save(name, frame)
    profiles = read_profiles(path)
    assert_reads_as(profiles, frame)
    assert (profiles.files, profiles.roles, profiles.matrix.dtype) == ((path,), Roles(), np.float32)


@pytest.mark.parametrize("kind", ["pandas", "indexed", "nullable", "polars", "anndata", "sparse", "h5ad"])
def test_tables_in_memory_are_read_and_left_alone(plate, tmp_path, kind):
    frame = plate(Compound=list("aabbcc"))
    frame.loc[1, "emb_0"] = np.inf
    before = frame.copy(deep=True)
    values = frame[FEATURES].to_numpy(np.float32)
    data = anndata.AnnData(sparse.csr_matrix(values) if kind == "sparse" else values)
    data.obs, data.var_names = frame.drop(columns=FEATURES).rename(index=str), FEATURES
    if kind == "h5ad":
        data.write_h5ad(tmp_path / "a.h5ad")
        data = tmp_path / "a.h5ad"
    source = {
        "pandas": frame,
        "indexed": frame.set_index(["Metadata_Plate", "Metadata_Well"]),
        "nullable": frame.astype({"Cells_Area": "Float64", "Metadata_Well": "category", "emb_0": object}),
        "polars": pl.from_pandas(frame),
    }.get(kind, data)
    profiles = read_profiles(source)
    assert_reads_as(profiles, before.replace(np.inf, np.nan))
    profiles.matrix[:] = 0
    assert frame.equals(before)
    assert np.isinf(values[1, 2])


def test_numeric_metadata_that_pycytominer_leaves_in_x_is_no_feature():
    data = anndata.AnnData(np.array([[1.0, 10], [2, 20]]), var=pd.DataFrame(index=["f", "Metadata_Dose"]))
    profiles = read_profiles(data)
    assert profiles.features == ("f",)
    assert profiles.metadata.to_dict("list") == {"Metadata_Dose": [10, 20]}


def test_profiles_keep_their_roles_and_mix_with_other_inputs():
    screen = simulate(labs=1, batches_per_lab=1, wells=96, compounds=20, features=5).profiles
    assert read_profiles(screen).roles == screen.roles
    both = read_profiles([screen.take(np.arange(96)), screen.to_pandas()[96:]])
    assert_array_equal(both.matrix, screen.matrix)
    assert both.roles == screen.roles


def semicolons(content):
    return content.replace(",", ";").replace(".", ",")


MESSES = {
    "semicolons and decimal commas": semicolons,
    "tabs and decimal commas": lambda content: semicolons(content).replace(";", "\t"),
    "title": lambda content: "Screen 4, exported in May\nPlate,P1\n\n" + content,
    "title and semicolons": lambda content: "sep=;\nScreen 4, May, June\n" + semicolons(content),
    "blank rows": lambda content: content.replace("\n", "\n\n,,,,,\n  \n"),
    "windows": lambda content: "\ufeff" + content.replace("\n", "\r\n"),
    "old mac": lambda content: content.replace("\n", "\r"),
    "spaces": lambda content: content.replace(",", " , "),
    "trailing separator": lambda content: content.replace("\n", ",\n"),
    "total": lambda content: content + "Total,,,1,2,3\n",
    "comment": lambda content: content + "# checked\n",
    "units": lambda content: content.replace("\n", "\n,,(µM),px,-,-\n", 1),
    "joined files": lambda content: content.replace("P1,B01", content.splitlines()[0] + "\nP1,B01"),
    "true minus": lambda content: content.replace("-", "\u2212"),
    "bare names": lambda content: content.replace("Metadata_Plate", "BARCODE").replace(
        "Metadata_Well", "well position"
    ),
    "short wells": lambda content: content.replace(",A0", ",a").replace(",B0", ",B "),
}


@pytest.mark.parametrize("mess", MESSES)
def test_untidy_text_gives_the_clean_files_result(plate, save, mess):
    frame = plate(Dose=[0, 0.5, 1, 2.5, 3, 4])
    assert_reads_as(read_profiles(save("a.csv", MESSES[mess](frame.to_csv(index=False)))), frame)


@given(
    values=st.lists(st.integers(-(10**8), 10**8).map(lambda n: n / 100), min_size=2, max_size=8),
    style=st.sampled_from([",.", ".,", " ,", "'."]),
    separator=st.sampled_from(",;\t"),
)
def test_numbers_with_any_marks_read_as_their_values(tmp_path_factory, values, style, separator):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", style)) for value in values]
    path = tmp_path_factory.mktemp("numbers") / "a.csv"
    pd.DataFrame({"Compound": "x", "f": cells}).to_csv(path, sep=separator, index=False)
    assert_array_equal(read_profiles(path).matrix[:, 0], np.float32(values))


@given(
    st.lists(st.tuples(st.integers(0, 31), st.integers(1, 48)), min_size=1, max_size=6, unique=True),
    st.sampled_from(["{0}{2}", "{0}{2:02d}", " {0} {2}", "{0}-{2:03d}", "r{1:02d}c{2:02d}", "letters", "numbers"]),
    st.sampled_from([str.upper, str.lower]),
)
def test_wells_in_any_spelling(places, spelling, case):
    frame = pd.DataFrame({"f": np.arange(len(places), dtype=float)})
    if spelling in ("letters", "numbers"):
        frame["Row"] = [case(ROW_NAMES[row]) if spelling == "letters" else row + 1 for row, _ in places]
        frame["Column"] = [column for _, column in places]
    else:
        frame["well"] = [case(spelling.format(ROW_NAMES[row], row + 1, column)) for row, column in places]
    profiles = read_profiles(frame)
    assert list(profiles.metadata["Metadata_Well"]) == [f"{ROW_NAMES[row]}{column:02d}" for row, column in places]
    assert profiles.features == ("f",)
    assert "Metadata_Plate" not in profiles.metadata


def test_missing_and_infinite_values_are_nan(save):
    profiles = read_profiles(save("a.csv", "well,f,g\nA1,,1\nA2,NA,inf\nA3,#DIV/0!,1e60\nA4,2,-Infinity\n"))
    assert_array_equal(profiles.matrix, [[np.nan, 1], [np.nan, np.nan], [np.nan, np.nan], [2, np.nan]])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_only_morphology_is_a_feature_and_the_rest_is_accounted_for(plate, save, noted, name):
    dropped = [
        *("Cells_Number_Object_Number", "Cells_Parent_Nuclei", "Nuclei_Location_Center_X", "Cells_AreaShape_Center_Y"),
        *("Cells_AreaShape_BoundingBoxMaximum_X", "Cells_Neighbors_FirstClosestObjectNumber_5", "Image_Width_DNA"),
    ]
    morphology = ["Cells_AreaShape_EulerNumber", "Cells_Children_Droplets_Count", "Cells_AreaShape_BoundingBoxArea"]
    described = {"Image_Count_Cells": 40, "Dose (uM)": 1.5, "vendor": "acme", "replicate": 2, "Wash": 3, "lot": "007"}
    frame = plate().assign(**dict.fromkeys(dropped + morphology, 1.0), **described)
    profiles = read_profiles(save(name, frame), keep=["wash"])
    assert list(profiles.features) == FEATURES + morphology
    assert sorted(noted(profiles, "dropped columns")) == sorted(dropped)
    first = profiles.metadata.iloc[0]
    assert (first["Metadata_Count_Cells"], first["Metadata_Dose (uM)"], first["Metadata_lot"]) == (40, 1.5, "007")
    assert (first["Metadata_vendor"], str(first["Metadata_Wash"])) == ("acme", "3")


def test_numeric_plates_become_text_and_a_dose_with_units_stays_text(plate, save):
    assert set(read_profiles(plate(218360)).metadata["Metadata_Plate"]) == {"218360"}
    doses = ["1", "2", "5 uM", "1", "1", "1"]
    assert list(read_profiles(save("a.csv", plate(Dose=doses))).metadata["Metadata_Dose"]) == doses


def test_a_dose_is_the_same_at_either_precision(plate):
    doses = read_profiles([plate("P1", Dose=np.float32(0.1)), plate("P2", 1, Dose=0.1)]).metadata["Metadata_Dose"]
    assert set(doses) == {0.1}


def test_titles_and_lists_are_accounted_for(plate, save, noted):
    profiles = read_profiles(save("a.csv", "Screen 4\nname,f,g\nx,1,2\nwell,2,3\nTotal,3,5\n"))
    assert (len(profiles), noted(profiles, "dropped rows")) == (2, ["Screen 4", "Total 3 5"])
    assert noted(read_profiles(plate(sites=[[1, 2]] * 6)), "dropped columns") == ["Metadata_sites"]


def test_columns_are_aligned_by_name_and_what_a_plate_lacks_is_reported(plate, save, noted):
    one, other = plate("P1", 1, batch="x"), plate("P2", 2, Batch="y")
    shuffled = other[other.columns[::-1]].drop(columns="Nuclei_Shape")
    profiles = read_profiles([save("a.csv", one), save("b.parquet", shuffled)])
    both = pd.concat([one, other.rename(columns={"Metadata_Batch": "Metadata_batch"})])
    assert_reads_as(profiles, both.drop(columns="Nuclei_Shape"))
    assert noted(profiles, "missing from P2") == noted(profiles, "dropped columns") == ["Nuclei_Shape"]


def test_each_sheet_of_a_workbook_is_a_plate(plate, tmp_path, noted):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="Notes", index=False)
        for seed, name in enumerate(["P1", "P2"]):
            plate(name, seed).drop(columns="Metadata_Plate").to_excel(book, sheet_name=name, index=False, startrow=2)
    profiles = read_profiles(tmp_path / "a.xlsx")
    assert_reads_as(profiles, pd.concat([plate("P1", 0), plate("P2", 1)]))
    assert "Notes" in noted(profiles, "skipped files")[0]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "groups.parquet", "one_group.parquet"])
def test_large_tables_are_read_in_pieces(save, monkeypatch, name):
    monkeypatch.setattr(text.chunks, "__defaults__", (3000,))
    monkeypatch.setattr(typed, "_READ_AT_ONCE", 1024)
    monkeypatch.setattr(typed, "LARGEST_IN_MEMORY", 20_000)
    monkeypatch.setattr(parts.Stash.__init__, "__defaults__", (4000,))
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.normal(size=(300, 40)).astype(np.float32)).add_prefix("f").mask(rng.random((300, 40)) < 0.05)
    )
    frame["f3"] = np.arange(300)
    frame.insert(7, "Metadata_Note", [f'line {row}\n"next", line' for row in range(300)])
    frame.insert(9, "Metadata_Plate", "P1")
    path = save(name, frame)
    if name == "groups.parquet":
        frame.assign(box=[{"a": 1, "b": 2}] * 300)[["box", *frame]].to_parquet(path, row_group_size=70)
    assert_reads_as(read_profiles(path), frame)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"well,f\n", "no rows"),
        ("a.csv", b"well,compound\nA1,x\n", "no features"),
        ("a.csv", b"well,f,f\nA1,1,2\n", "more than one column is named f"),
        ("a.csv", b"well,f,g\nA1,1,2\nA2,1\n", "A2,1.*has 2 cells"),
        ("a.csv", b"well,f\nA1,1\nA2,2\nA3,about 3\n", "'f'.*'about 3'.*A3"),
        ("a.csv", b'well,f\nA1,"1,234"\nA2,"2,345"\n', "'1,234' could mark decimals or thousands"),
        ("a.csv", "well,f\nA1,1\n".encode("utf-16"), "UTF-8"),
        ("a.csv", "well,name,f\nA1,é,1\n".encode("latin-1"), "UTF-8"),
        ("a.csv", b"f," * 100_001 + b"\n1\n", "limit is 100,000"),
        ("a.csv.gz", gzip.compress(b"1" * (1 << 25), 1), "limit of 16 MB"),
        ("a.csv.gz", gzip.compress(b"well,f\nA1,1\n" * 50)[:-12], "cannot be read"),
        *(
            (f"a.{kind}", b"not this kind of file at all", "cannot be read")
            for kind in ("parquet", "xlsx", "h5ad", "db")
        ),
        ("a.pdf", b"%PDF", "kinds of file"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file_gets_one_message_with_its_name_and_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}") as caught:
        read_profiles(tmp_path / name)
    assert "\n" not in str(caught.value)


def test_other_mistakes(plate, save, tmp_path):
    renamed = plate("P2").rename(columns=lambda name: name + "s" * (name in FEATURES))
    for source, options, cause in [
        (tmp_path / "absent.csv", {}, "absent.csv: no such file"),
        (tmp_path / "*.csv", {}, "no file matches"),
        (tmp_path, {}, "holds no profile tables"),
        ([], {}, "No input"),
        (np.zeros((2, 2)), {}, "DataFrame"),
        (plate(), {"aggregate": "mode"}, "median or mean"),
        ([plate(), renamed], {}, "no feature that all"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_profiles(source, **options)


def test_no_room_for_temporary_files_is_said_plainly(plate, save, tmp_path, monkeypatch):
    monkeypatch.setattr(parts.Stash.__init__, "__defaults__", (0,))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="TMPDIR"):
        read_profiles(save("a.csv", plate()))
