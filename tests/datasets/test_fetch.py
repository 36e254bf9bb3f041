import functools
import http.server
import shutil
import threading

import numpy as np
import pandas as pd
import pytest

import phenoatlas
from phenoatlas import InputError
from phenoatlas.datasets.fetch import fetch_plates
from phenoatlas.datasets.folder import Folder

KEYS = ["Metadata_Plate", "Metadata_Well"]


def plate_files(folder):
    return {path.stem: path for path in folder.glob("profiles/*/*/[!.]*.parquet")}


def dropped(folder):
    table = pd.read_csv(folder / "metadata/dropped_profiles.csv", dtype=str, keep_default_na=False)
    return {(row.Metadata_Plate, row.item): row.reason for row in table.itertuples()}


def edited_tables(jump, tmp_path, name, edit):
    tables = shutil.copytree(jump.tables, tmp_path / "tables")
    edit(pd.read_csv(tables / name, dtype=str)).to_csv(tables / name, index=False)
    return tables


def test_a_scenario_arrives_joined_and_builds_with_no_options(jump, tmp_path):
    fetched = jump.fetch(tmp_path / "data", scenario=5)
    assert dropped(tmp_path / "data") == {
        ("0001", "C03"): "untreated",
        ("0001", "C04"): "unknown",
        ("0001", "C05"): "not in the well table",
        ("0003", ""): "the paper keeps only the TARGET2 plates of this batch",
        ("0009", ""): "a compound plate with no DMSO",
    }
    profiles = phenoatlas.load(tmp_path / "data")
    assert len(profiles) == fetched.plates["wells"].sum() == 8 * 384 - 3
    got = profiles.to_pandas().set_index(KEYS)
    truth = jump.wells.set_index(KEYS).loc[got.index]
    shared = [name for name in truth if name not in ("Metadata_MoA", "Metadata_Count_Cells")]
    pd.testing.assert_frame_equal(got[shared], truth[shared], check_dtype=False)
    library = got[got["Metadata_pert_type"] == "trt"]
    assert (library["Metadata_SMILES"] == "C" + library["Metadata_JCP2022"].str[-6:]).all()
    roles = profiles.roles
    assert (roles.label, roles.batch) == (("Metadata_JCP2022",), "Metadata_Source")
    assert profiles.design.control.sum() == 5 * 64 + 3 * 32
    assert all(signature is None for *_, signature in jump.server.requests)
    assert not list((tmp_path / "data/profiles").rglob(".*"))
    assert phenoatlas.build_atlas(tmp_path / "data", tmp_path / "atlas").hits["active"].any()


@pytest.mark.parametrize(
    ("options", "plates"),
    [
        (dict(scenario=1), "06"),
        (dict(scenario=2), "02 06 10"),
        (dict(scenario=4, source=[3, "SOURCE_8"]), "04 08"),
        (dict(source="2,6", plate_type="compound"), "01 05"),
        (dict(batch="CP59"), "04"),
        (dict(batch="CP59", keep_all=True), "03 04"),
        (dict(plate=["0007", "0002"]), "02 07"),
    ],
)
def test_a_dry_run_lists_the_selection_and_writes_nothing(jump, tmp_path, options, plates):
    found = jump.fetch(tmp_path / "data", dry_run=True, **options).plates
    assert sorted(found["Metadata_Plate"]) == [f"00{number}" for number in plates.split()]
    assert not jump.server.downloads()
    assert not (tmp_path / "data").exists()
    heads = [jump.server.client.head_object(Bucket="cellpainting-gallery", Key=jump.key(p)) for p in found[KEYS[0]]]
    assert list(found["bytes"]) == list(found["new_bytes"]) == [head["ContentLength"] for head in heads]


def test_keep_all_keeps_every_well_and_never_makes_an_unlisted_one_a_control(jump, tmp_path):
    jump.fetch(tmp_path, plate="0001")
    jump.fetch(tmp_path, plate="0001", keep_all=True)
    table = pd.read_parquet(plate_files(tmp_path)["0001"]).set_index("Metadata_Well")
    assert len(table) == 384
    assert table.loc[["C03", "C04", "C05"], "Metadata_pert_type"].fillna("").tolist() == ["untreated", "unknown", ""]
    assert not dropped(tmp_path)


def test_a_second_run_fetches_only_what_is_missing_even_in_a_copy(jump, tmp_path, caplog):
    first = jump.fetch(tmp_path / "a", source=2)
    record = dropped(tmp_path / "a")
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    plate_files(copy)["0002"].unlink()
    with (copy / ".fetched.jsonl").open("a") as ledger:
        ledger.write('{"name": "cut sho')
    jump.server.requests.clear()
    second = jump.fetch(copy, source=2)
    assert jump.server.downloads() == [(jump.key("0002"), None)]
    assert list(second.plates["new_bytes"]) == [0, first.plates["bytes"][1]]
    pd.testing.assert_frame_equal(second.dropped, first.dropped)
    assert not jump.fetch(copy, source=2).plates["new_bytes"].any()
    jump.fetch(copy, scenario=1)
    assert dropped(copy) == record
    assert "also holds 2 other plates" in caplog.text


def test_a_plate_that_changed_in_the_gallery_is_fetched_again(jump, tmp_path):
    jump.fetch(tmp_path, plate="0008")
    original = jump.profile("0008")
    try:
        jump.server.put(jump.key("0008"), original[:-1])
        assert jump.fetch(tmp_path, plate="0008").plates["wells"][0] == 383
    finally:
        jump.server.put(jump.key("0008"), original)
    assert dropped(tmp_path) == {("0008", "P24"): "no profile in the Gallery"}


def test_a_users_file_is_replaced_only_with_overwrite(jump, tmp_path):
    jump.fetch(tmp_path, plate="0002")
    path = plate_files(tmp_path)["0002"]
    path.write_bytes(mine := path.read_bytes()[::-1])
    with pytest.raises(InputError, match="--overwrite"):
        jump.fetch(tmp_path, source=2)
    assert path.read_bytes() == mine
    assert len(plate_files(tmp_path)) == 1
    jump.fetch(tmp_path, plate="0002", overwrite=True)
    assert len(pd.read_parquet(path)) == 384


def test_a_broken_download_leaves_no_file_and_is_resumed(jump, tmp_path):
    jump.server.tamper = lambda key, body: body[:1000] if key == jump.key("0001") else body
    with pytest.raises(InputError, match=r"1 file failed.*0001.parquet: the connection kept breaking"):
        jump.fetch(tmp_path, source=2)
    assert list(plate_files(tmp_path)) == ["0002"]
    assert len(phenoatlas.load(tmp_path)) == 384
    jump.server.tamper = None
    jump.server.requests.clear()
    jump.fetch(tmp_path, source=2)
    assert jump.server.downloads() == [(jump.key("0001"), "bytes=4000-")]
    assert len(phenoatlas.load(tmp_path)) == 2 * 384 - 3


def test_downloads_overlap(jump, tmp_path):
    together = threading.Barrier(3, timeout=30)
    jump.server.tamper = lambda key, body: (together.wait(), body)[1]
    assert len(jump.fetch(tmp_path, scenario=2).plates) == 3
    assert not together.broken


def test_a_job_too_large_for_the_disk_is_refused_before_any_download(jump, tmp_path, monkeypatch):
    size = jump.fetch(tmp_path, scenario=4, dry_run=True).plates["bytes"].sum()
    monkeypatch.setattr(Folder, "free_space", lambda _: size - 1)
    with pytest.raises(InputError, match=r"free, and \d of the 5 plates already need"):
        jump.fetch(tmp_path / "data", scenario=4)
    assert not jump.server.downloads()
    assert not (tmp_path / "data").exists()


def test_two_fetches_cannot_share_a_folder(jump, tmp_path):
    with Folder(tmp_path).writing(), pytest.raises(InputError, match="Another fetch"):
        jump.fetch(tmp_path, scenario=1)


@pytest.mark.parametrize("batch", ["..", "../../outside", "/outside", "a\\..\\b", "C:x", None])
def test_a_name_in_a_table_cannot_leave_the_folder(jump, tmp_path, batch):
    tables = edited_tables(jump, tmp_path, "plate.csv.gz", lambda table: table.assign(Metadata_Batch=batch))
    with pytest.raises(InputError, match="not safe"):
        jump.fetch(tmp_path / "data", scenario=1, tables=tables)
    assert list(tmp_path.iterdir()) == [tables]


def test_a_plate_that_the_bucket_lacks_is_recorded(jump, tmp_path, caplog):
    def move(table):
        return table.assign(Metadata_Batch=np.where(table[KEYS[0]] == "0002", "gone", table["Metadata_Batch"]))

    tables = edited_tables(jump, tmp_path, "plate.csv.gz", move)
    jump.fetch(tmp_path / "data", scenario=2, tables=tables)
    assert dropped(tmp_path / "data") == {("0002", ""): "no profiles in the Gallery"}
    assert "Left out 1 plate: no profiles in the Gallery (0002)" in caplog.text


def test_conflicting_wells_and_damaged_tables_are_named(jump, tmp_path):
    tables = edited_tables(jump, tmp_path, "well.csv.gz", lambda t: pd.concat([t, t.assign(Metadata_JCP2022="x")]))
    with pytest.raises(InputError, match="two perturbations for 0006"):
        jump.fetch(tmp_path, scenario=1, tables=tables)
    (tables / "well.csv.gz").write_bytes((jump.tables / "well.csv.gz").read_bytes()[:-50])
    with pytest.raises(InputError, match=r"well.csv.gz is damaged"):
        jump.fetch(tmp_path, scenario=1, tables=tables)
    (tables / "well.csv.gz").unlink()
    with pytest.raises(InputError, match=r"has no well.csv.gz"):
        jump.fetch(tmp_path, scenario=1, tables=tables)


def test_tables_come_from_a_web_server_which_may_lack_structures(jump, tmp_path, caplog):
    tables = shutil.copytree(jump.tables, tmp_path / "tables", ignore=shutil.ignore_patterns("compound*"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tables)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.02,), daemon=True).start()
        try:
            jump.fetch(tmp_path / "data", scenario=1, tables=f"http://127.0.0.1:{web.server_port}/")
        finally:
            web.shutdown()
    assert "no compound.csv.gz" in caplog.text
    assert len(phenoatlas.load(tmp_path / "data")) == 384


def test_an_unreachable_server_is_named(jump, tmp_path, closed_port):
    with pytest.raises(InputError, match=f"{closed_port} cannot be reached"):
        jump.fetch(tmp_path, scenario=1, endpoint=closed_port)
    with pytest.raises(InputError, match=rf"{closed_port}/plate.csv.gz cannot be fetched.*--tables"):
        jump.fetch(tmp_path, scenario=1, tables=closed_port)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say which plates"),
        (dict(scenario=6), "no scenario 6"),
        (dict(source=99), "no source 'source_99'. It has: source_2"),
        (dict(scenario=1, plate_type="COMPOUND"), "no plate type 'COMPOUND'. It has: TARGET2"),
        (dict(plate="0009"), "no DMSO. --keep-all"),
        (dict(scenario=1, well="A01"), "Add --images"),
        (dict(scenario=1, images=True, well="first"), "such as A01"),
        (dict(scenario=1, images=True, site="x"), "whole numbers"),
        (dict(scenario=1, workers=0), "--workers"),
        (dict(scenario=1, dataset="lincs"), "jump, bray"),
        (dict(scenario=1, dataset="bray"), "made of JUMP plates"),
        (dict(plate_type="ORF", dataset="bray"), "no plate types"),
    ],
)
def test_bad_options(jump, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        jump.fetch(tmp_path, **options)


def test_out_must_be_a_folder(jump, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a folder"):
        jump.fetch(tmp_path / "file", scenario=1)


def test_bray_plates_get_their_maps_controls_and_compounds(bray, server, tmp_path):
    fetch_plates(tmp_path, dataset="bray", endpoint=server.endpoint, tables=tmp_path)
    assert dropped(tmp_path) == {("24279", ""): "no plate map in the Gallery"}
    table = pd.read_parquet(plate_files(tmp_path)["24278"])
    pd.testing.assert_frame_equal(table.filter(like="Cells_"), bray["24278"].filter(like="Cells_"), check_exact=True)
    columns = [*KEYS, "Metadata_broad_sample", "Metadata_name", "Metadata_mmoles_per_liter"]
    assert table.loc[7, columns].tolist() == ["24278", "B02", "BRD-K00000007-001-01-1", "drug 7", 5]
    corrected = phenoatlas.correct_profiles(tmp_path)
    assert (corrected.roles.label, corrected.roles.batch) == (("Metadata_broad_sample",), "Metadata_Plate")
    assert np.array_equal(corrected.design.control, np.arange(48) % 3 == 0)
    again = fetch_plates(tmp_path, dataset="bray", plate=24277, endpoint=server.endpoint, tables=tmp_path)
    assert again.plates[["Metadata_Plate", "new_bytes"]].to_numpy().tolist() == [["24277", 0]]
