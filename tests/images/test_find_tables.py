"""Tables of paths. Finding opens no image here, so most of them do not exist."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from phenoatlas import InputError
from phenoatlas.images.find import find_images, holds_images

PLACES = [(well, site) for well in ("B2", "A1") for site in (1, 2)]


def load_data(plate="007", stains=("OrigMito", "OrigHoechst", "OrigBrightfield", "IllumHoechst")):
    rows = []
    for well, site in PLACES:
        row = {"Metadata_Plate": plate, "Metadata_Well": well, "Metadata_Site": site, "Metadata_Compound": f"in {well}"}
        for stain in stains:
            name = f"{stain}.npy" if stain.startswith("Illum") else f"{well}_{site}_{stain}.tif"
            row |= {f"FileName_{stain}": name, f"PathName_{stain}": f"images/{plate}"}
        rows.append(row)
    return pd.DataFrame(rows)


def found(folder, table, name="load_data.csv", **options):
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / name, index=False)
    return find_images(folder / name, **options)


def names(images):
    """For each field, the names of each channel's files."""
    return [
        {channel: sorted(plane.path.rpartition("/")[2] for plane in planes) for channel, planes in field.planes.items()}
        for field in images.fields
    ]


def said(images):
    return " ".join(f"{note.heading} {' '.join(note.items)}" for note in images.notes)


def test_load_data_with_paths_relative_to_its_own_folder(tmp_path):
    images = found(tmp_path, load_data())
    assert images.channels == ("DNA", "Mito")
    assert images.metadata.iloc[1].tolist() == ["007", "B02", "2", "in B2"]
    assert images.fields[1].planes["DNA"][0].path == f"{tmp_path}/images/007/B2_2_OrigHoechst.tif"
    assert images.fields[1].illumination == {"DNA": f"{tmp_path}/images/007/IllumHoechst.npy"}
    assert images.files == (tmp_path / "load_data.csv",)
    assert "Transmitted light is left out" in said(images)
    assert names(images.take([3])) == names(images)[3:] and images.fields[-1:] == [images.fields[3]]


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("s3://bucket/a b/1.tif", "s3://bucket/a b/1.tif"),
        ("https://bucket.s3.amazonaws.com/a%20b/1.tif", "s3://bucket/a b/1.tif"),
        ("file:/mnt/a%20b/1.tif", "/mnt/a b/1.tif"),
        ("file:///C:/a%20b/1.tif", "C:/a b/1.tif"),
        ("D:\\plates\\1.tif", "D:/plates/1.tif"),
    ],
)
def test_urls(tmp_path, url, address):
    table = pd.DataFrame({"Metadata_Well": ["A01"], "URL_OrigDNA": [url]})
    assert found(tmp_path, table).fields[0].name == address


def test_a_moved_table_finds_its_folders_unless_two_would_become_one(tmp_path):
    (tmp_path / "Images").mkdir()
    tables = [load_data(p, ["DNA"]).assign(PathName_DNA=f"/elsewhere/{p}/Images") for p in ("1", "2")]
    assert found(tmp_path, tables[0]).fields[0].name == f"{tmp_path}/Images/B2_1_DNA.tif"
    both = found(tmp_path, pd.concat(tables))
    assert both.fields[0].name.startswith("/elsewhere/1/") and "folders that do not exist" in said(both)


def test_masks_planes_and_frames(tmp_path):
    table = load_data(stains=["DNA", "cell_mask", "CellMask", "CellOutlines"])
    table = table.assign(ObjectsFileName_Nuclei="n.png", ObjectsPathName_Nuclei="masks", Frame_DNA=0, Frame_CellMask=2)
    deep = pd.concat([table.assign(Metadata_PlaneID=z, FileName_DNA=f"z{z}" + table["FileName_DNA"]) for z in (1, 2)])
    images = found(tmp_path, deep)
    assert len(images) == 4 and images.channels == ("DNA", "CellMask")
    field = images.fields[0]
    assert names(images)[0]["DNA"] == ["z1B2_1_DNA.tif", "z2B2_1_DNA.tif"]
    assert field.masks == {"Cells": f"{tmp_path}/images/007/B2_1_cell_mask.tif", "Nuclei": f"{tmp_path}/masks/n.png"}
    assert field.planes["CellMask"][0].channel == 2


@settings(max_examples=10)
@given(order=st.permutations(range(8)), sites=st.booleans())
def test_long_and_wide_tables_agree_in_any_order(order, sites):
    wide = pd.DataFrame(
        [(w, s, f"{w}_{s}_a.tif", f"{w}_{s}_b.tif") for w, s in PLACES], columns=["well", "fov", "dapi", "GFP path"]
    )
    long = wide.rename(columns={"GFP path": "GFP"}).melt(["well", "fov"], var_name="channel", value_name="file")
    listed = []
    for table in (wide, long.iloc[order]):
        images = find_images(table if sites else table.drop(columns="fov"))
        listed.append(dict(zip(map(tuple, images.metadata.to_numpy()), names(images), strict=True)))
    assert listed[0] == listed[1]
    assert listed[0]["plate", "A01", "2"] == {"DNA": ["A1_2_a.tif"], "GFP": ["A1_2_b.tif"]}


def test_spellings_that_a_spreadsheet_or_a_hand_changes(tmp_path):
    (tmp_path / "a.csv").write_text(
        "WELL;SITE;CHANNEL;PATH\na1;1.0;ORIGDNA;a.tif\nA01;01;gfp;b.tif\nA2;1;origdna;c.tif\nA2;1;GFP;d.tif"
    )
    assert names(find_images(tmp_path / "a.csv")) == [
        {"DNA": ["a.tif"], "GFP": ["b.tif"]},
        {"DNA": ["c.tif"], "GFP": ["d.tif"]},
    ]


def test_a_table_of_multi_channel_files_with_one_damaged(tmp_path):
    for name in ("a", "b"):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.ones((2, 8, 8), np.uint8))
    (tmp_path / "c.tif").write_bytes(b"")
    table = pd.DataFrame({"Row": "A", "Column": [1, 2, 3], "image": ["a.tif", "b.tif", "c.tif"]})
    images = found(tmp_path, table, "plate 3.csv", channels="GFP,DNA")
    assert images.metadata.iloc[1, :2].tolist() == ["plate 3", "A02"] and len(images) == 2
    assert images.fields[1].planes["DNA"][0].channel == 1 and "c.tif: it is empty" in said(images)


def test_a_missing_channel_costs_one_field_or_stops_the_plate(tmp_path):
    table = load_data()
    table.loc[0, "FileName_OrigMito"] = ""
    images = found(tmp_path, table)
    assert len(images) == 3 and "B2_1_OrigHoechst.tif (plate 007, well B02, site 1) has no Mito" in said(images)
    other = load_data("8", ["OrigDNA"]).rename(columns=lambda name: name.replace("DNA", "Hoechst"))
    with pytest.raises(InputError, match=r"8/B2_1_OrigDNA.tif .* has no Mito .* --channels DNA\."):
        found(tmp_path, pd.concat([load_data(), other]))


def test_a_row_twice_is_one_field_but_two_files_for_one_are_named(tmp_path):
    table = load_data()
    assert len(found(tmp_path, pd.concat([table, table]))) == 4
    with pytest.raises(InputError, match=r"B2_1_OrigMito.tif and .*again.tif are both Mito of plate 007, well B02"):
        found(tmp_path, pd.concat([table, table[:1].assign(FileName_OrigMito="again.tif")]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("Well,FileName_DNA\n", "it has no rows"),
        ("Well,Compound\nA01,x\n", "no column lists image files"),
        ("Well,DNA\nA01,a.tif\n,b.tif\n", r"b\.tif has no well"),
        ("channel,path\nDNA,a.tif\nDNA,b.tif\n", "needs a well column"),
        ("well,channel,path\nA1,DNA,a.tif\nA1,DNA,b.tif\nA1,ER,c.tif\n", "Add a site column"),
        ("Well,URL_DNA\nA01,ftp://host/a.tif\n", "neither a path nor an s3"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=rf"list\.csv: .*{message}"):
        find_images(tmp_path / "list.csv")


def test_a_folder_of_plates_uses_the_tables_with_illumination_and_parts_a_reused_barcode(tmp_path):
    for batch in ("monday", "tuesday"):
        found(tmp_path / batch / "007", load_data(stains=["OrigHoechst"]))
        load_data().to_parquet(tmp_path / batch / "007" / "load_data_with_illum.parquet")
    images = find_images(tmp_path)
    assert images.metadata["Metadata_Batch"].tolist() == ["monday"] * 4 + ["tuesday"] * 4
    assert all(field.illumination for field in images.fields)


def test_images_are_told_from_profiles(tmp_path):
    profiles = load_data().join(pd.DataFrame(np.full((4, 5), 0.5)).add_prefix("Cells_"))
    platemap = pd.DataFrame({"Well": ["A01"], "Dose": [0.5], "SMILES": ["C"]})
    for name, table in {"paths": load_data(), "profiles": profiles, "platemap": platemap}.items():
        table.to_csv(tmp_path / f"{name}.csv")
        table.to_parquet(tmp_path / f"{name}.parquet")
        for source in (table, tmp_path / f"{name}.csv", [str(tmp_path / f"{name}.parquet")]):
            assert holds_images(source) == (name == "paths")
    (tmp_path / "figure.png").touch()
    assert not holds_images(tmp_path) and not holds_images(tmp_path / "absent") and not holds_images(np.ones(2))
    for path in [*tmp_path.glob("profiles.*"), *tmp_path.glob("paths.*")]:
        path.unlink()
    (tmp_path / "Thumbs.db").touch()
    assert holds_images(tmp_path) and holds_images(tmp_path / "*.png") and holds_images("s3://bucket/plate")
    platemap.assign(area=3.5).to_csv(tmp_path / "small.csv")
    assert not holds_images(tmp_path) and not holds_images(load_data().assign(Cells_Area=3))


def test_telling_them_apart_needs_no_extra(tmp_path):
    code = f"import sys, phenoatlas.images.find as f; f.holds_images({str(tmp_path)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tifffile", "imagecodecs", "numba", "zarr", "boto3", "torch"} & set(loaded)
