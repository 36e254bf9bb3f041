"""Images in OME-Zarr and on S3. These live here for the local server, and for the guard that keeps to loopback."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

from phenoatlas import InputError
from phenoatlas.images import storage
from phenoatlas.images.find import find_images, holds_images
from phenoatlas.images.planes import BadImage, field_shape, read_channel, read_mask, read_windows

PIXELS = np.random.default_rng(0).integers(1, 4096, (2, 2, 2, 24, 32), np.uint16)
ROOT = "s3://cellpainting-gallery/mine"


@pytest.fixture(autouse=True)
def s3(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    storage._connect.cache_clear()
    storage._recent.clear()
    yield
    storage._connect.cache_clear()


def upload(server, folder, name):
    for file in folder.rglob("*"):
        if file.is_file():
            server.put(f"mine/{name}/{file.relative_to(folder).as_posix()}", file.read_bytes())
    server.requests.clear()
    return f"{ROOT}/{name}"


def write_plate(path, version, wells=("B/3", "A/10")):
    """Two time points of two channels and two planes, with a mask."""

    def group(inside, **attributes):
        wrapped = {"ome": attributes | {"version": version}} if version == "0.5" else attributes
        return zarr.create_group(path / inside, zarr_format=3 if version == "0.5" else 2, attributes=wrapped)

    def image(inside, pixels, axes, **more):
        scales = [{"axes": [{"name": axis} for axis in axes], "datasets": [{"path": "0"}]}]
        chunks = (1,) * (pixels.ndim - 2) + (12, 32)
        shards = pixels.shape if version == "0.5" else None
        group(inside, multiscales=scales, **more).create_array("0", data=pixels, chunks=chunks, shards=shards)

    group("", plate={"name": "0042", "wells": [{"path": well} for well in wells]})
    for number, well in enumerate(wells):
        group(well, well={"images": [{"path": "0"}]})
        image(f"{well}/0", PIXELS + number, "tczyx", omero={"channels": [{"label": "GFP"}, {"label": "DAPI"}]})
        group(f"{well}/0/labels", labels=["nuclei"])
        image(f"{well}/0/labels/nuclei", PIXELS[0, 0, 0] % 3, "yx")


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_plates(server, tmp_path, version, remote):
    write_plate(tmp_path / "plate.ome.zarr", version)
    images = find_images(source := upload(server, tmp_path, version) if remote else tmp_path)
    assert holds_images(source) and images.channels == ("DNA", "GFP")
    assert images.metadata.iloc[1].tolist() == ["0042", "A10", "2", "0"] and len(images) == 4
    field, windows = images.fields[1], [np.s_[2:5, 3:9], np.s_[-4:, 20:]]
    assert field_shape(field) == (24, 32)
    for piece, window in zip(read_windows(field, "DNA", windows), windows, strict=True):
        assert np.array_equal(piece, PIXELS[1, 1].max(0)[window] + 1)
    assert np.array_equal(read_mask(field, "Nuclei"), PIXELS[0, 0, 0] % 3)


def test_stores_of_one_name_and_a_plate_imaged_twice(tmp_path):
    for name in ("first", "second"):
        write_plate(tmp_path / f"{name}.zarr", "0.4", wells=["A/1"])
    assert find_images(tmp_path).metadata["Metadata_Plate"].tolist() == ["first", "first", "second", "second"]
    shutil.copytree(tmp_path / "first.zarr/A/1/0", tmp_path / "first.zarr/A/1/1")
    rounds = [{"path": str(number), "acquisition": number} for number in (0, 1)]
    zarr.open_group(tmp_path / "first.zarr/A/1").attrs["well"] = {"images": rounds}
    assert find_images(tmp_path / "first.zarr").metadata["Metadata_Time"].tolist() == ["0-1", "0-2", "1-1", "1-2"]


def test_a_half_copied_store(tmp_path):
    write_plate(plate := tmp_path / "plate.zarr", "0.4", wells=("A/1", "A/2"))
    shutil.rmtree(plate / "A/2")
    for chunk in (plate / "A/1/0/0").glob("?.1.*"):
        chunk.unlink()
    images = find_images(plate)
    assert len(images) == 2 and images.notes[0].items == ("0042 A/2",)
    assert find_images(plate / "A/1/0").channels == images.channels
    with pytest.raises(BadImage, match="A/1/0/: it is filled with zeros"):
        read_channel(images.fields[0], "DNA")
    zarr.create_group(tmp_path / "other.zarr")
    with pytest.raises(InputError, match=r"other\.zarr: .* neither an OME-Zarr plate nor an image"):
        find_images(tmp_path / "other.zarr")


@pytest.mark.parametrize("signed", [False, True])
def test_a_plate_on_s3_is_found_without_its_images_and_read_once(server, tmp_path, monkeypatch, signed):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") * signed:
        monkeypatch.setenv(name, "testing")
    tifffile.imwrite(tmp_path / "A01_DNA.tif", PIXELS[0, 0, 0], compression="lzw")
    (tmp_path / "load_data.csv").write_text(f"Well,URL_OrigDNA\nA01,A01_DNA.tif\nA02,{ROOT}/plate/gone.tif\n")
    images = find_images(address := upload(server, tmp_path, "plate"))
    assert [key for key, _ in server.downloads()] == ["mine/plate/load_data.csv"]
    assert field_shape(images.fields[0]) == (24, 32)
    assert np.array_equal(read_channel(images.fields[0], "DNA"), PIXELS[0, 0, 0]) and len(server.downloads()) == 2
    assert {bool(request[3]) for request in server.requests} == {signed}
    with pytest.raises(BadImage, match=r"gone\.tif: it cannot be read"):
        read_channel(images.fields[1], "DNA")
    assert find_images(Path(address), pattern="{well}_{channel}").fields[0] == images.fields[0]
    assert find_images(f"{address}/A01_DNA.tif").fields[0] == images.fields[0]


def test_a_fault_of_the_service_is_not_blamed_on_an_image(monkeypatch, closed_port):
    with pytest.raises(InputError, match="absent: no such file or folder"):
        find_images(f"{ROOT}/absent")
    with pytest.raises(InputError, match="NoSuchBucket"):
        find_images("s3://absent/plate")
    monkeypatch.setenv("AWS_ENDPOINT_URL", closed_port)
    storage._connect.cache_clear()
    with pytest.raises(InputError, match=r"a\.tif: Could not connect") as raised:
        find_images(f"{ROOT}/a.tif")
    assert not isinstance(raised.value, BadImage)


@pytest.mark.parametrize(("name", "count"), [("jump_url_style", 1), ("jump_BR00117035", 216), ("BR*.gz", 2160)])
def test_real_load_data_is_read_without_a_request(real, server, name, count):
    images = find_images(real.parent / "images/formats/load_data" / name)
    assert len(images) == count and images.channels == ("DNA", "ER", "RNA", "AGP", "Mito")
    assert "-ch5sk1" in images.fields[0].planes["DNA"][0].path and not server.requests
    assert len(images.fields[0].illumination) == (5 if count == 2160 else 0)
