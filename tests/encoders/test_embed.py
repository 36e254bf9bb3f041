import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from torchvision.transforms.functional import five_crop

import phenoatlas
from phenoatlas import InputError, embed_images
from phenoatlas.encoders import engine
from phenoatlas.images import illumination
from phenoatlas.images.pixels import crop_windows


def said(profiles):
    return "\n".join(f"{note.reason} {note.items}" for note in profiles.notes)


def one_channel_table(folder, planes, **columns):
    for number, plane in enumerate(planes):
        tifffile.imwrite(folder / f"{number}.tif", plane)
    wells = [f"{'ABCD'[number // 24]}{number % 24 + 1}" for number in range(len(planes))]
    files = [str(folder / f"{number}.tif") for number in range(len(planes))]
    return pd.DataFrame({"Metadata_Well": wells, "Metadata_Compound": "DMSO", "URL_OrigDNA": files} | columns)


@pytest.mark.parametrize(
    "name, full, channels",
    [("resnet18", "resnet18.tv_in1k", "DNA,ER,RNA,AGP,Mito"), ("dino", "vit_small_patch16_224.dino", "DNA")],
)
def test_embeddings_are_those_of_the_papers_protocol_in_plain_pytorch(pretrained, tmp_path, name, full, channels):
    pretrained(name)
    design = dict(replicates=1, compounds=1, controls=2 if name == "resnet18" else 1, positives=0, size=(261, 300))
    images = phenoatlas.find_images(phenoatlas.simulate_images(tmp_path / "in", **design).load_data, channels=channels)
    names = sorted(images.channels, key=str.lower)
    pixels = torch.tensor(
        np.array([[tifffile.imread(f.planes[c][0].path) for c in names] for f in images.fields], "f4")
    )
    controls = pixels[(images.metadata["Metadata_Compound"] == "DMSO").tolist()]
    pixels = (pixels - controls.mean((0, 2, 3), keepdim=True)) / controls.std((0, 2, 3), keepdim=True)
    pixels = pixels.expand(-1, 3, -1, -1) if name == "dino" else pixels
    network = timm.create_model(full, pretrained=True, in_chans=pixels.shape[1], num_classes=0).eval()
    with torch.inference_mode():
        expected = torch.stack([network(crop) for crop in five_crop(pixels, [224, 224])]).mean(0)
    found = embed_images(tmp_path / "in", model=name, crops="five", channels=channels)
    assert torch.cosine_similarity(torch.tensor(found.matrix), expected).min() > 0.999


@given(st.integers(1, 1500), st.integers(1, 1500))
def test_tiles_cover_a_field_with_the_fewest_crops(height, width):
    covered, windows = np.zeros((height, width), bool), crop_windows((height, width), 224, "tiles")
    for window in windows:
        assert covered[window].shape == (min(height, 224), min(width, 224))
        covered[window] = True
    assert covered.all() and len(windows) == -(-height // 224) * -(-width // 224)


def test_wells_summarise_fields_in_any_order_of_rows_and_channels(plate, model, screen):
    wells, fields = (embed_images(plate, model=model, level=level) for level in ("well", "field"))
    grouped = fields.to_pandas().groupby("Metadata_Well", sort=False)
    np.testing.assert_allclose(wells.matrix, grouped[list(wells.features)].median(), rtol=1e-5)
    assert wells.metadata["Metadata_Count_Cells"].tolist() == grouped["Metadata_Count_Cells"].sum().tolist()
    assert np.corrcoef(fields.metadata["Metadata_Count_Cells"], screen.fields["cells"][: len(plate)])[0, 1] > 0.8
    np.testing.assert_array_equal(embed_images(plate.iloc[::-1, ::-1], model=model).matrix[::-1], wells.matrix)


def test_gain_and_offset_cancel_against_controls_that_a_plate_map_names(plate, model, tmp_path):
    before = embed_images(plate, model=model, illumination="none")
    for file in plate["URL_OrigER"]:
        tifffile.imwrite(file, tifffile.imread(file) * np.float32(3) + 50)
    plate[["Metadata_Well", "Metadata_Compound"]].to_csv(platemap := tmp_path / "map.csv", index=False)
    bare = plate.filter(regex="URL|Well|Site|Plate")
    after = embed_images(bare, model=model, illumination="none", platemap=platemap)
    np.testing.assert_allclose(after.matrix, before.matrix, atol=1e-4 * before.matrix.max())
    without = embed_images(bare, model=model, illumination="none")
    assert "no image of a negative control" in said(without) and str(tmp_path) in said(without)
    assert not np.allclose(without.matrix, before.matrix, atol=1e-4 * before.matrix.max())


def test_a_plate_of_one_treatment_and_no_controls_borrows_another_plates(plate, model):
    treated = plate[plate["Metadata_Compound"] != "DMSO"][:2]
    found = embed_images(pd.concat([plate, treated.assign(Metadata_Plate="bare")]), model=model)
    np.testing.assert_array_equal(found.matrix[-1], found.matrix[treated.index[0] // 2])
    assert "most similar plate ('bare with" in said(found)


def test_a_given_illumination_function_is_divided_out(plate, model, tmp_path):
    before = embed_images(plate, model=model, illumination="none")
    np.save(tmp_path / "light.npy", light := np.add.outer(np.linspace(1, 2, 96), np.linspace(0, 1, 96)).astype("f4"))
    for file in plate["URL_OrigRNA"]:
        tifffile.imwrite(file, tifffile.imread(file) * light)
    after = embed_images(plate.assign(URL_IllumRNA=str(tmp_path / "light.npy")), model=model, illumination="given")
    np.testing.assert_allclose(after.matrix, before.matrix, atol=1e-4 * before.matrix.max())


@pytest.mark.parametrize("fall", [0, 0.4])
def test_illumination_is_estimated_from_the_plate_and_not_invented(tmp_path, fall):
    rng, axis = np.random.default_rng(0), np.linspace(-1, 1, 128)
    light = 1 - fall * np.add.outer((axis - 0.2) ** 2, axis**2) / 2.5
    planes = [(100 + 2e4 * gaussian_filter(1.0 * (rng.random(light.shape) < 0.01), 2)) * light for _ in range(24)]
    found = embed_images(one_channel_table(tmp_path, np.float32(planes)), model="cellprofiler")
    ratio = illumination.surface(np.array(found.record["plates"][0]["lighting"][0]), 128, 128) / light
    assert ratio.std() / ratio.mean() < 0.02


def test_blurred_saturated_and_empty_fields_are_flagged_and_kept(plate, model):
    for file in plate.filter(like="URL_").iloc[0]:
        tifffile.imwrite(file, gaussian_filter(tifffile.imread(file), 4))
    for file in plate.filter(like="URL_").iloc[2]:
        tifffile.imwrite(file, np.random.default_rng(0).poisson(100, (96, 96)).astype(np.uint16))
    bright = tifffile.imread(file := plate["URL_OrigER"][4])
    tifffile.imwrite(file, np.where(bright > np.quantile(bright, 0.9), 65535, bright))
    found = embed_images(plate, model=model)
    flagged = found.fields["flag"][found.fields["flag"] != ""]
    assert flagged.to_dict() == {0: "blurred", 2: "empty", 4: "saturated"} and len(found) == 8
    assert found.fields["file"][0] in said(found)


def huge(file):
    tifffile.imwrite(file, np.ones((96, 96), np.uint16), rowsperstrip=96)
    with tifffile.TiffFile(file, mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(500_000)


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:4000]),
    "zero-filled": lambda file: file.write_bytes(bytes(4000)),
    "huge": huge,
    "another size": lambda file: tifffile.imwrite(file, tifffile.imread(file)[:80]),
    "8-bit": lambda file: tifffile.imwrite(file, (tifffile.imread(file) >> 4).astype(np.uint8) | 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_image_is_skipped_and_named_and_changes_no_other_well(plate, model, damage):
    before = embed_images(plate, model=model, illumination="none")
    row = plate.index[plate["Metadata_Compound"] != "DMSO"][0]
    DAMAGE[damage](file := Path(plate["URL_OrigMito"][row]))
    after = embed_images(plate, model=model, illumination="none")
    assert file.name in said(after) and after.fields.index[after.fields["flag"] == "skipped"].tolist() == [row]
    assert np.flatnonzero((after.matrix != before.matrix).any(1)).tolist() == [row // 2]
    assert after.metadata["Metadata_Count_Cells"][row // 2] == 2 * before.fields["cells"][row + 1]
    if damage in ("missing", "huge"):
        with pytest.raises(InputError, match=f"None of the images.*{file.name}"):
            embed_images(plate.loc[[row]], model=model)


def test_smaller_fields_are_embedded_but_not_ones_that_look_binned(plate, model):
    for row, part in {0: np.s_[:60, :90], 2: np.s_[::2, ::2], 3: np.s_[::2, ::2]}.items():
        for file in plate.filter(like="URL_").iloc[row]:
            tifffile.imwrite(file, tifffile.imread(file)[part])
    found = embed_images(plate, model=model)
    assert found.fields.index[found.fields["flag"] == "skipped"].tolist() == [2, 3] and len(found) == 7
    assert "another scale" in said(found) and plate["Metadata_Well"][2] in said(found)


def test_a_missing_channel_is_named_with_a_file(plate, model):
    with pytest.raises(InputError, match=r"\.tif.*no Mito channel"):
        embed_images(plate.drop(columns="URL_OrigMito"), model=model)


def test_cells_of_the_users_masks_are_keyed_by_label_and_make_the_wells(tmp_path):
    labels = np.zeros((64, 64), np.uint16)
    labels[5:15, 5:15], labels[30:50, 30:40], labels[52:60, 5:10] = 7, 300, 9
    tifffile.imwrite(mask := tmp_path / "outlines.tif", labels)
    table = one_channel_table(tmp_path, [(labels % 200 + 10).astype(np.uint8)], URL_MaskNuclei=str(mask))
    cells, wells = (embed_images(table, model="cellprofiler", level=level).to_pandas() for level in ("cell", "well"))
    cells = cells.set_index("Metadata_ObjectNumber")
    assert cells["Nuclei_AreaShape_Area"].to_dict() == {7: 100, 9: 40, 300: 200}
    assert cells["Nuclei_Intensity_MeanIntensity_DNA"][300] == pytest.approx(110 / 255)
    assert wells[["Nuclei_AreaShape_Area", "Metadata_Count_Cells"]].to_numpy().tolist() == [[100, 3]]
    with pytest.raises(InputError, match="single cells"):
        embed_images(table, level="cell")


KILLED = """
import itertools, os, signal
from phenoatlas import cli
from phenoatlas.encoders import engine
calls, measure = itertools.count(), engine._measure
engine._measure = lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 5 else measure(*given)
cli.main()
"""


def test_a_killed_run_resumes_to_the_same_result(plate, tmp_path, command):
    plate[:8].to_csv(table := tmp_path / "load_data.csv", index=False)
    words = ["embed", table, "--out", out := tmp_path / "wells.parquet", "--model", "cellprofiler", "--channels", "DNA"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *words], env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert killed.returncode == -signal.SIGKILL and not out.exists()
    assert "5 fields were done by an earlier run" in command(*words, "--qc", tmp_path / "qc.csv").stderr
    expected = embed_images(table, model="cellprofiler", channels="DNA")
    np.testing.assert_array_equal(pd.read_parquet(out)[list(expected.features)], expected.matrix)
    assert not list(tmp_path.glob(".*")) and len(pd.read_csv(tmp_path / "qc.csv")) == 8


def test_resuming_redoes_what_changed_and_spares_another_programs_file(plate, model, tmp_path, monkeypatch):
    options, calls, embed = dict(model=model, illumination="none", resume=tmp_path / "progress"), [], engine._embed
    embed_images(plate, **options)
    monkeypatch.setattr(engine, "_embed", lambda *given: calls.append(1) or embed(*given))
    os.utime(plate["URL_OrigER"][3], (0, 0))
    embed_images(plate, **options)
    assert len(calls) == 1
    embed_images(plate, crops="five", **options)
    assert len(calls) == 1 + len(plate)
    options["resume"].write_text("mine" * 100)
    with pytest.raises(InputError, match="progress"):
        embed_images(plate, **options)
    assert options["resume"].read_text() == "mine" * 100


def test_the_engine_reads_only_a_little_ahead():
    taken = []
    results = engine.in_order(abs, (taken.append(number) or -number for number in range(1000)), 2)
    assert [next(results) for _ in range(3)] == [0, 1, 2] and len(taken) < 15
    results.close()
