import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenoatlas.errors import InputError
from phenoatlas.profiles.read import read_profiles

LONG = "well_position,compound\nA1,DMSO\na02,x\nA 3,NA\nB01,007\nB2,y\nb3,z\n"
COMPOUNDS = ["DMSO", "x", "NA", "007", "y", "z"]
GRID = ",1,2,3\nA,DMSO,x,NA\nB,007,y,z\n"


def column(profiles, name):
    return [value if value == value else None for value in profiles.metadata[f"Metadata_{name}"]]


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        "Plate map of 3 May\n\n" + LONG.replace(",", ";") + ";\n",
        LONG + "A01,DMSO\n",
        "Row,Col,Compound\nA,1,DMSO\nA,2,x\nA,3,NA\nB,1,007\nB,2,y\nB,3,z\n",
        "compound" + GRID,
        "Compound\n" + GRID.replace(",", "\t"),
    ],
)
def test_a_map_without_plates_describes_every_plate(plate, save, content):
    path = save("map.csv", content)
    profiles = read_profiles([plate("P1"), plate("P2", 1)], platemap=path)
    assert profiles.metadata.rename(columns=str.lower)["metadata_compound"].tolist() == COMPOUNDS * 2
    assert (profiles.files, profiles.metadata.shape[1]) == ((path,), 3)


def test_a_long_map_is_not_mistaken_for_a_grid(plate, save):
    path = save("map.csv", "well,compound,dose,replicate\nA1,DMSO,1,2\nA2,A,5,1\nA3,B,5,1\n")
    assert column(read_profiles(plate(), platemap=path), "compound")[:3] == ["DMSO", "A", "B"]


def test_wells_with_no_entry_are_named_and_kept(plate, save, noted):
    profiles = read_profiles(plate(), platemap=save("map.csv", LONG.replace("b3,z\n", "")))
    assert column(profiles, "compound") == [*COMPOUNDS[:5], None]
    assert noted(profiles, "no entry") == ["P1 B03"]


@pytest.mark.parametrize(("ours", "theirs"), [("001", "1"), ("Plate_1", "plate 01"), ("br7", "BR7"), ("12", "12.0")])
def test_plates_match_in_any_spelling_and_keep_their_own(plate, save, ours, theirs):
    path = save("map.csv", f"Plate,Well,Compound\n{theirs},A1,x\nother,A1,y\n")
    profiles = read_profiles(plate(ours), platemap=path)
    assert (column(profiles, "Compound")[0], column(profiles, "Plate")[0]) == ("x", ours)


def test_plates_that_differ_only_in_zeros_are_not_confused(plate, save):
    path = save("map.csv", "Plate,Well,Compound\n01,A1,x\n1,A1,y\n")
    assert column(read_profiles([plate("1"), plate("01", 1)], platemap=path), "Compound")[::6] == ["y", "x"]
    assert column(read_profiles(plate("01"), platemap=path), "Compound")[0] == "x"


def test_a_given_map_corrects_the_profiles_and_says_so(plate, save, noted):
    profiles = read_profiles(plate(Compound=list("aaaaaa")), platemap=save("map.csv", "well,compound\nA1,b\nA2,\n"))
    assert column(profiles, "Compound") == list("baaaaa")
    assert noted(profiles, "differs from the plate map in 1 wells") == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LONG + "A01,w\n", "P1 A01 is listed more than once, with compound = 'DMSO', 'w'"),
        ("plate,well,compound\nP7,A1,x\n", "plates P1; it has P7"),
        ("well,compound\nH12,x\n", "wells A01.*it has H12"),
        ("name,compound\na,x\n", "not a plate map.*name, compound"),
        ("well,compound\nA1,x,y\n", "3 cells"),
        ("Assay_Plate_Barcode,Plate_Map_Name\nP1,lost\n", "'lost', but there is no file"),
        (GRID + "\n" + GRID.replace("x", "w"), "two grids"),
    ],
)
def test_a_bad_map_is_refused_with_the_cause(plate, save, content, cause):
    with pytest.raises(InputError, match=rf"map\.csv: .*{cause}"):
        read_profiles(plate(), platemap=save("map.csv", content))


@given(
    cells=st.lists(st.sampled_from(["DMSO", "x y", "1", "2", "3", "A", "B", ""]), min_size=6, max_size=6).filter(any),
    down=st.integers(0, 3),
    across=st.integers(0, 3),
)
def test_a_grid_anywhere_on_the_sheet(tmp_path_factory, cells, down, across):
    rows = [["Weekly report"]] * down + [["", "1", "2", "3"], ["A", *cells[:3]], ["B", *cells[3:]]]
    path = tmp_path_factory.mktemp("grid") / "map.csv"
    path.write_text("".join("," * across + ",".join(row) + "\n" for row in rows))
    wells = pd.DataFrame({"Well": ["A1", "A2", "A3", "B1", "B2", "B3"], "f": 1.0})
    assert column(read_profiles(wells, platemap=path), "Perturbation") == [cell or None for cell in cells]


@pytest.mark.parametrize("arrangement", ["sheets", "stacked", "side by side"])
def test_a_workbook_with_a_grid_for_each_variable(plate, tmp_path, arrangement):
    grids = {"Compound": [COMPOUNDS[:3], COMPOUNDS[3:]], "Dose": [[0, 1, 2], [3, 4.5, 5]], "Serum": [["low"] * 3] * 2}
    with pd.ExcelWriter(tmp_path / "map.xlsx") as book:
        for at, (name, cells) in enumerate(grids.items()):
            where = {
                "sheets": {"sheet_name": name},
                "stacked": {"startrow": 4 * at, "index_label": name},
                "side by side": {"startcol": 5 * at, "index_label": name},
            }[arrangement]
            pd.DataFrame(cells, ["A", "B"], [1, 2, 3]).to_excel(book, **where)
    profiles = read_profiles(plate(), platemap=tmp_path / "map.xlsx")
    found = [column(profiles, name) for name in grids]
    assert found == [COMPOUNDS, [0, 1, 2, 3, 4.5, 5], ["low"] * 6]


def test_a_merged_cell_covers_its_wells(plate, tmp_path):
    book = openpyxl.Workbook()
    for row in [[], [None, "Weekly report"], [None, None, 1, 2, 3], [None, "A", "x", None, "y"], [None, "B", "z"]]:
        book.active.append(row)
    for cells in ("B2:E2", "C4:D4", "E4:E5"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "map.xlsx")
    profiles = read_profiles(plate(), platemap=tmp_path / "map.xlsx")
    assert column(profiles, "Perturbation") == ["x", "x", "y", "z", None, "y"]


def test_a_sheet_or_a_file_for_each_plate(plate, save, tmp_path):
    with pd.ExcelWriter(tmp_path / "map.xlsx") as book:
        for name in ("P2", "P1"):
            pd.DataFrame(f"in {name}", ["A", "B"], [1, 2, 3]).to_excel(book, sheet_name=name)
            save(f"maps/{name}.csv", f"well,Perturbation\nA1,in {name}\n")
    for path in ("map.xlsx", "maps", "maps/*.csv"):
        profiles = read_profiles([plate("P1"), plate("P2", 1), plate("P3", 2)], platemap=tmp_path / path)
        assert column(profiles, "Perturbation")[::6] == ["in P1", "in P2", None]


@pytest.fixture
def recipe(plate, save, tmp_path):
    """Two batches that reuse a barcode and a map's name."""
    for seed, batch in enumerate(["b1", "b2"]):
        save(f"profiles/{batch}/P1/P1.csv", plate("P1", seed))
        maps = f"metadata/platemaps/{batch}"
        save(f"{maps}/barcode_platemap.csv", "Assay_Plate_Barcode,Plate_Map_Name\nP1,one\nP9,lost\n")
        save(f"{maps}/platemap/one.txt", f"well_position\tbroad_sample\tsolvent\nA01\t{batch}-x\tDMSO\nA02\t\tDMSO\n")
    table = "broad_sample\tpert_iname\tcontrol_type\nb1-x\tfirst\t\nb2-x\tsecond\t\n\tDMSO\tnegcon\n"
    save("metadata/external_metadata/compounds.tsv", table)
    return tmp_path


@pytest.mark.parametrize(("source", "platemap"), [("", None), ("profiles/*/*/*.csv", None), ("profiles", "metadata")])
def test_a_recipes_maps_are_used_by_batch_and_only_listed_blanks_are_controls(recipe, source, platemap):
    profiles = read_profiles(recipe / source, platemap=platemap and recipe / platemap)
    assert column(profiles, "pert_iname") == ["first", "DMSO", *[None] * 4, "second", "DMSO", *[None] * 4]
    assert column(profiles, "control_type") == [None, "negcon", *[None] * 4] * 2
    assert len(profiles.files) == 7


def test_a_recipes_maps_are_left_alone_for_annotated_plates(recipe, plate, save):
    save("profiles/b1/P1/P1.csv", plate(broad_sample="own"))
    assert column(read_profiles(recipe), "broad_sample")[::6] == ["own", "b2-x"]
