import posixpath

import pandas as pd
import pytest

from phenoatlas import InputError
from phenoatlas.datasets.fetch import fetch_plates

CHANNELS = ("DNA", "ER")


def stock(jump, plate, style="url", wells=("A01", "A02", "C03"), absent=()):
    """Two sites a well; an image's bytes are its key. Gives the load_data table and its key."""
    source, _, _, batch = jump.key(plate).split("/")[1:5]
    root = f"cpg0016-jump/{source}/images/{batch}"
    rows, keys = [], set()
    for well in wells:
        for site in (1, 2):
            row = {"Metadata_Plate": plate, "Metadata_Well": well, "Metadata_Site": site}
            for channel in CHANNELS:
                for image, key in (
                    (f"Orig{channel}", f"{root}/images/{plate}__Measurement 1/{channel}/{well}_s{site}.tiff"),
                    (f"Illum{channel}", f"{root}/illum/{plate}/{plate}_Illum{channel}.npy"),
                ):
                    keys.add(key)
                    if style == "url":
                        row[f"URL_{image}"] = f"s3://cellpainting-gallery/{key}"
                    else:
                        row[f"PathName_{image}"] = f"/home/ubuntu/bucket/{posixpath.dirname(key)}/"
                        row[f"FileName_{image}"] = posixpath.basename(key)
            rows.append(row)
    for key in keys:
        if not key.endswith(absent):
            jump.server.put(key, key.encode())
    name = "load_data_with_illum." + ("csv" if style == "url" else "parquet")
    index = f"cpg0016-jump/{source}/workspace/load_data_csv/{batch}/{plate}/{name}"
    jump.server.put(index, table := pd.DataFrame(rows))
    jump.server.requests.clear()
    return table, index


def fields(folder):
    """The fetched load_data table, once each file that it names is seen to hold the right image."""
    (path,) = folder.rglob("load_data.csv")
    table = pd.read_csv(path, dtype=str)
    for _, row in table.iterrows():
        for image in [name.removeprefix("FileName_") for name in table if name.startswith("FileName_")]:
            content = (path.parent / row[f"PathName_{image}"] / row[f"FileName_{image}"]).read_text()
            tail = f"{image[4:]}/{row['Metadata_Well']}_s{row['Metadata_Site']}.tiff"
            assert content.endswith(f"{image}.npy" if image.startswith("Illum") else tail)
    return table


@pytest.mark.parametrize(("plate", "style"), [("0001", "url"), ("0005", "pairs")])
def test_images_arrive_with_a_local_annotated_load_data(jump, tmp_path, plate, style):
    stock(jump, plate, style)
    wells = ["A01", "A02"] if plate == "0001" else ["A01", "A02", "C03"]  # C03 of the first is untreated.
    planned = jump.fetch(tmp_path, plate=plate, images=True, dry_run=True).plates
    assert not list(tmp_path.iterdir())
    jump.fetch(tmp_path, plate=plate, images=True)
    table = fields(tmp_path)
    assert list(table["Metadata_Well"]) == sorted(wells * 2)
    assert set(table["Metadata_Plate"]) == {plate}
    assert list(table["Metadata_pert_type"][:4]) == ["poscon", "poscon", "negcon", "negcon"]
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".tiff", ".npy")]
    assert planned["files"][0] == len(files) == 4 * len(wells) + 2
    assert planned["bytes"][0] == sum(path.stat().st_size for path in files)


def test_some_wells_sites_and_channels_then_more(jump, tmp_path):
    stock(jump, "0002")
    jump.fetch(tmp_path, plate="0002", images=True, well="a1", site=2, channels="dna")
    assert {path.name for path in tmp_path.glob("images/**/*.*")} == {
        "A01_s2.tiff",
        "0002_IllumDNA.npy",
        "load_data.csv",
    }
    jump.server.requests.clear()
    jump.fetch(tmp_path, plate="0002", images=True, well="C03", channels="DNA")
    assert len(jump.server.downloads()) == 3
    table = fields(tmp_path)
    assert list(table["Metadata_Well"] + table["Metadata_Site"]) == ["A012", "C031", "C032"]
    with pytest.raises(InputError, match=r"no channel 'Mito'\. It has: DNA, ER"):
        jump.fetch(tmp_path, plate="0002", images=True, channels="Mito")
    with pytest.raises(InputError, match="none of the wells and sites"):
        jump.fetch(tmp_path, plate="0002", images=True, site=7)


def test_missing_images_are_recorded_and_their_fields_left_out(jump, tmp_path):
    stock(jump, "0004", absent=("ER/A02_s1.tiff", "IllumER.npy"))
    dropped = jump.fetch(tmp_path, plate="0004,0010", images=True).dropped
    assert dict(zip(dropped["item"], dropped["reason"], strict=True)) == {
        "IllumER": "no illumination function in the Gallery",
        "A02 site 1": "an image is not in the Gallery",
        "": "no load_data file in the Gallery",
    }
    table = fields(tmp_path)
    assert len(table) == 5
    assert "FileName_IllumER" not in table


def test_load_data_waits_for_all_of_its_images(jump, tmp_path):
    stock(jump, "0006", wells=["A01"])
    jump.server.tamper = lambda key, body: body.upper() if key.endswith("DNA/A01_s2.tiff") else body
    with pytest.raises(InputError, match=r"1 file failed.*checksum"):
        jump.fetch(tmp_path, scenario=1, images=True)
    assert not list(tmp_path.rglob("load_data.csv"))
    assert len(list(tmp_path.rglob("*.tiff"))) == 3


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("s3://cellpainting-gallery/cpg0016-jump/../../../outside.tiff", "not safe"),
        ("s3://cellpainting-gallery/cpg0016-jump/a/.fetched.jsonl", "not safe"),
        ("{endpoint}/cpg0016-jump/%2e%2e/outside.tiff", "not safe"),
        ("{endpoint}/elsewhere/image.tiff", "not in cpg0016-jump"),
    ],
)
def test_an_address_in_load_data_leads_nowhere_else(jump, tmp_path, address, message):
    table, index = stock(jump, "0007", wells=["A01"])
    table.loc[0, "URL_OrigDNA"] = address.format(endpoint=jump.server.endpoint)
    jump.server.put(index, table)
    with pytest.raises(InputError, match=message):
        jump.fetch(tmp_path / "data", plate="0007", images=True)
    assert jump.server.downloads() == [(index, None)]
    assert not list(tmp_path.iterdir())


def test_bray_images(bray, server, tmp_path):
    root = "cpg0012-wawer-bioactivecompoundprofiling/broad"
    server.put(key := f"{root}/images/CDRP/images/24277/a02_s1_w1.tif", b"pixels")
    row = {"URL_OrigDNA": [f"s3://cellpainting-gallery/{key}"], "Metadata_Well": "a02", "Metadata_Site": 1}
    server.put(f"{root}/workspace/load_data_csv/CDRP/24277/load_data.csv", pd.DataFrame(row))
    fetch_plates(tmp_path, dataset="bray", plate="24277", images=True, endpoint=server.endpoint, tables=tmp_path)
    home = tmp_path / "images/broad/CDRP/24277"
    field = pd.read_csv(home / "load_data.csv").iloc[0]
    assert (field["Metadata_Well"], field["Metadata_broad_sample"]) == ("A02", "BRD-K00000001-001-01-1")
    assert (home / field["PathName_OrigDNA"] / field["FileName_OrigDNA"]).read_bytes() == b"pixels"
