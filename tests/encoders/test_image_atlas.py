import shutil
import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from scipy.stats import spearmanr

import phenoatlas
from phenoatlas import InputError, add_plates, build_atlas


@pytest.fixture(scope="module")
def parts(paths):
    last = paths["Metadata_Plate"] == paths["Metadata_Plate"].iloc[-1]
    return paths[~last], paths[last]


@pytest.fixture(scope="module")
def atlas(parts, model, tmp_path_factory):
    """Built with a model that is then deleted."""
    folder = tmp_path_factory.mktemp("built")
    built = build_atlas(parts[0], folder / "atlas", model=shutil.copytree(model, folder / "model"), crops="five")
    shutil.rmtree(folder / "model")
    assert [path.name for path in folder.iterdir()] == ["atlas"]
    return built


def test_a_query_is_embedded_as_the_atlas_was(atlas, parts, model):
    mapped = atlas.map(parts[1].iloc[:, ::-1])
    expected = atlas.map(phenoatlas.embed_images(parts[1], model=model, crops="five").to_pandas())
    np.testing.assert_array_equal(mapped.profiles.matrix, expected.profiles.matrix)
    assert "unaligned" not in atlas.query(parts[1])
    with pytest.raises(InputError, match="no ER channel"):
        atlas.query(parts[1].drop(columns="URL_OrigER"))
    with pytest.raises(InputError, match="cannot be set"):
        atlas.query(parts[1], model="resnet18")


@pytest.mark.parametrize("name", [None, "unheard of"])
def test_images_without_controls_use_the_stored_statistics_and_are_unaligned(atlas, parts, name, caplog):
    table = parts[0]
    well = table[table["Metadata_Compound"] == atlas.hits["Metadata_Compound"][0]][:2]
    well = well.assign(Metadata_Plate=name or well["Metadata_Plate"])
    best = atlas.query(well, top=1).iloc[0]
    assert best["match"] == best["query"] and best["unaligned"] and "unaligned" in caplog.text
    mapped = atlas.map(well)
    assert mapped.alignment["alignment"].tolist() == ["unaligned"]
    if name is None:
        np.testing.assert_allclose(mapped.profiles.matrix[0], atlas.profiles.matrix[well.index[0] // 2], atol=1e-3)
    else:
        with pytest.raises(InputError, match="negative controls"):
            add_plates(atlas, well)


def test_added_plates_bring_their_thumbnails_and_a_rebuild_takes_them_away(atlas, paths, tmp_path):
    grown = add_plates(folder := shutil.copytree(atlas.path, tmp_path / "atlas"), paths[16:])
    place = ["Metadata_Plate", "Metadata_Well"]
    assert grown.thumbnails[place].to_numpy().tolist() == grown.profiles.metadata[place].to_numpy().tolist()
    assert len(grown.profiles) == 24 and len(grown.fields) == len(paths)
    picture = imagecodecs.jpeg8_decode(grown.thumbnails["jpeg"].iloc[-1])
    assert picture.shape == (64, 64, 3) and picture.std() > 10
    tables = build_atlas(grown.profiles.to_pandas(), folder, overwrite=True)
    assert tables.thumbnails is None and not list((folder / "imaging").iterdir())
    with pytest.raises(InputError, match="no encoder"):
        tables.query(paths)


def test_a_pattern_is_remembered_and_faults_reach_the_report(plate, model, tmp_path):
    (folder := tmp_path / "named").mkdir()
    for _, row in plate.iterrows():
        for number, file in enumerate(row.filter(like="URL_")):
            shutil.copy(file, folder / f"{number + 1}x{row['Metadata_Site']}x{row['Metadata_Well']}.tif")
    names = ",".join(f"{i + 1}={column[8:]}" for i, column in enumerate(plate.filter(like="URL_")))
    plate[["Metadata_Well", "Metadata_Compound"]].to_csv(tmp_path / "map.csv", index=False)
    first, last = plate["Metadata_Well"].iloc[[0, -1]]
    (folder / f"2x1x{first}.tif").write_bytes(b"")
    tifffile.imwrite(folder / f"3x2x{first}.tif", np.full((96, 96), 4095, np.uint16))
    naming = dict(pattern="{channel}x{site}x{well}.tif", channels=names)
    atlas = build_atlas(folder, tmp_path / "atlas", model=model, platemap=tmp_path / "map.csv", **naming)
    assert f"2x1x{first}.tif" in atlas.report.read_text() and "1 of 16 fields have over 2%" in atlas.report.read_text()
    assert len(atlas.query(sorted(folder.glob(f"*{last}.tif")), top=2)) == 2


def test_table_work_loads_no_image_library(tmp_path):
    check = (
        "import sys, phenoatlas as p; p.write_profiles(p.simulate(labs=1, compounds=20, features=9).profiles, 'a.csv');"
        "p.load('a.csv'); p.build_atlas, p.add_plates;"
        "sys.exit(str({'torch', 'numba', 'tifffile', 'skimage', 'phenoatlas.encoders'} & set(sys.modules) or ''))"
    )
    assert not subprocess.run([sys.executable, "-c", check], cwd=tmp_path, capture_output=True).stderr.strip()


def test_the_demo_and_the_simulator_start_from_pixels(pretrained, command, tmp_path):
    pretrained("resnet18")
    shown = command("demo", "--images", "--out", tmp_path / "demo").stdout
    assert "(unaligned)" in shown and "That finds 0" not in shown and "with 0 false" in shown
    command("simulate", "--images", "--out", tmp_path / "images", "--compounds", 1, "--size", 32, check=True)
    assert len(phenoatlas.find_images(tmp_path / "images").channels) == 5


def test_real_bbbc013_separates_controls_and_orders_doses(real, pretrained, tmp_path):
    pretrained("dino")
    folder = real.parent / "images/bbbc013"
    naming = dict(pattern="Channel{channel}-*-{row}-{column}.tif", channels="1=GFP,2=DNA")
    roles = dict(label="SBS_Doses", control="SBS_Controls=-1", positive="SBS_Controls=1")
    # Every control, one row of doses and five crops keep this short; benchmarks/embed_models.py scores the whole plate.
    files = [file for file in folder.glob("images/*") if "-A-" in file.name or file.stem[-2:] in ("01", "02", "12")]
    atlas = build_atlas(files, tmp_path / "a", crops="five", platemap=folder / "1049_Metadata.csv", **naming, **roles)
    wells = atlas.profiles
    along = wells.matrix @ wells.matrix[wells.design.positive].mean(0)
    assert atlas.plates["z_prime"][0] >= 0.5
    assert spearmanr(along, wells.metadata["Metadata_SBS_Doses"].astype(float))[0] >= 0.8


def test_real_fk866_wells_find_each_other(real, pretrained, tmp_path):
    pretrained("resnet18")
    table = real.parent / "images/cpjump1/labels.csv"
    atlas = build_atlas(table, tmp_path / "atlas", model="resnet18", label="Well", control="treatment=DMSO")
    assert atlas.query(like=["D08", "L09"], top=1)["match"].tolist() == ["L09", "D08"]
