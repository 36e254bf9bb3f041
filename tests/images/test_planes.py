import struct
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from phenoatlas.images.fields import Field, Plane
from phenoatlas.images.planes import BadImage, field_shape, read_channel, read_illumination, read_mask, read_windows

FORMS = {
    "raw": {},
    "raw strips, big-endian": dict(rowsperstrip=7, byteorder=">"),
    "lzw": dict(compression="lzw", rowsperstrip=1000),
    "lzw strips": dict(compression="lzw", rowsperstrip=9, predictor=True),
    "lzw, big-endian": dict(compression="lzw", rowsperstrip=50, predictor=True, byteorder=">"),
    "lzw tiles": dict(compression="lzw", tile=(32, 48)),
    "deflate": dict(compression="zlib", rowsperstrip=16, predictor=True),
    "packbits, bigtiff": dict(compression="packbits", bigtiff=True),
}


def noise(*shape, top=4096, dtype=np.uint16, seed=0):
    return np.random.default_rng(seed).integers(1, top, shape).astype(dtype)


def field(*paths, **place):
    return Field({"DNA": tuple(Plane(str(path), **place) for path in paths)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("planes")


spans = st.builds(slice, st.none() | st.integers(-150, 150), st.none() | st.integers(-150, 150))


@pytest.mark.parametrize("form", FORMS)
@given(
    windows=st.lists(st.tuples(spans, spans), min_size=1, max_size=3),
    dtype=st.sampled_from(["u1", "u2", "i2", "f4"]),
    top=st.sampled_from([2, 3, 250]),
)
def test_windows_equal_slices_of_what_was_written(folder, form, windows, dtype, top):
    pixels = noise(131, 140, top=top, dtype=dtype)
    tifffile.imwrite(folder / "a.tif", pixels, **FORMS[form])
    for piece, window in zip(read_windows(field(folder / "a.tif"), "DNA", windows), windows, strict=True):
        np.testing.assert_array_equal(piece, pixels[window], strict=True)


@pytest.mark.parametrize("top", [2, 4, 65536])
def test_lzw_with_long_strings_and_many_clearings_from_threads(tmp_path, top):
    pixels = noise(700, 600, top=top)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **FORMS["lzw"])
    windows = [np.s_[:, :], np.s_[699:, :], np.s_[300:301, 5:9], np.s_[:1, :]]
    with ThreadPoolExecutor(2) as pool:
        pieces = pool.map(lambda window: read_channel(field(tmp_path / "a.tif"), "DNA", window), windows)
    assert all(np.array_equal(piece, pixels[window]) for piece, window in zip(pieces, windows, strict=True))


@given(at=st.integers(0, 20_000), junk=st.binary(min_size=1, max_size=40), form=st.sampled_from(list(FORMS)))
def test_damage_anywhere_gives_an_image_or_a_message(folder, at, junk, form):
    tifffile.imwrite(path := folder / "b.tif", noise(100, 100), **FORMS[form])
    data = bytearray(path.read_bytes())
    at = at % 300 if at % 2 else at % (len(data) - 40)
    data[at : at + len(junk)] = junk
    path.write_bytes(data)
    try:
        assert read_channel(field(path), "DNA").ndim == 2
    except BadImage as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("form", ["raw", "lzw", "deflate"])
@pytest.mark.parametrize("harm", ["cut", "zeros", "zero pixels", "zero tail", "empty", "gone", "text"])
def test_a_bad_file_is_named(tmp_path, form, harm):
    tifffile.imwrite(path := tmp_path / "bad.tif", noise(200, 100) * (harm != "zero pixels"), **FORMS[form])
    data, half = path.read_bytes(), path.stat().st_size // 2
    harmed = {"cut": data[:half], "zeros": bytes(len(data)), "zero tail": data[:half] + bytes(len(data) - half)}
    path.write_bytes((harmed | {"empty": b"", "text": b"<html>"}).get(harm, data))
    if harm == "gone":
        path.unlink()
    with pytest.raises(BadImage, match=r"bad\.tif: "):
        read_windows(field(path), "DNA", [np.s_[:9, :9], np.s_[-9:, -9:]])


def test_dark_images_and_thin_borders_are_not_damage(tmp_path):
    dark, bordered = np.zeros((100, 100), np.uint8), noise(100, 100)
    dark[20:30, 20:30], bordered[-4:] = 9, 0
    for pixels in (dark, bordered):
        tifffile.imwrite(tmp_path / "a.tif", pixels)
        assert not read_channel(field(tmp_path / "a.tif"), "DNA", np.s_[-3:, :]).any()


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    tifffile.imwrite(tiff := tmp_path / "huge.tif", noise(8, 8), metadata=None)
    with tifffile.TiffFile(tiff, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(2_000_000)
    data = imagecodecs.png_encode(noise(8, 8))
    (png := tmp_path / "huge.png").write_bytes(data[:16] + struct.pack(">II", 2_000_000, 2_000_000) + data[24:])
    for path in (tiff, png):
        with pytest.raises(BadImage, match=f"{path.name}: it is 2,000,000 x 2,000,000 pixels"):
            field_shape(field(path))


def test_twelve_packed_bits(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels := noise(20, 30), bitspersample=12)
    assert np.array_equal(read_channel(field(tmp_path / "a.tif"), "DNA", np.s_[3:, 5:]), pixels[3:, 5:])


def test_png_and_jpeg(tmp_path):
    grey = noise(20, 30, top=200, dtype=np.uint8)
    coloured = np.dstack([0 * grey, grey, 0 * grey, 0 * grey + 255])
    for written, pixels in ((noise(20, 30), noise(20, 30)), (grey, grey), (coloured, grey)):
        (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(written))
        np.testing.assert_array_equal(read_channel(field(tmp_path / "a.png"), "DNA"), pixels, strict=True)
    (path := tmp_path / "a.jpg").write_bytes(data := imagecodecs.jpeg8_encode(grey, level=100))
    assert np.abs(read_channel(field(path), "DNA").astype(int) - grey).max() <= 2
    path.write_bytes(data[:-200])
    with pytest.raises(BadImage, match="cut short"):
        read_channel(field(path), "DNA")


def test_z_stacks_in_one_file_or_many_give_their_maximum(tmp_path):
    stack = noise(5, 20, 30)
    for z, plane in enumerate(stack):
        tifffile.imwrite(tmp_path / f"{z}.tif", plane)
        tifffile.imwrite(tmp_path / "appended.tiff", plane, append=True)
    tifffile.imwrite(tmp_path / "fiji.tiff", stack, imagej=True, metadata={"axes": "ZYX"})
    for paths in (tmp_path.glob("*.tif"), [tmp_path / "appended.tiff"], [tmp_path / "fiji.tiff"]):
        assert np.array_equal(read_channel(field(*paths), "DNA", np.s_[2:9, 4:]), stack.max(0)[2:9, 4:])


@pytest.mark.parametrize("kind", [dict(ome=True, compression="lzw"), dict(imagej=True)])
def test_a_channel_and_time_of_a_hyperstack(tmp_path, kind):
    tifffile.imwrite(path := tmp_path / "a.tif", stack := noise(2, 3, 5, 20, 30), metadata={"axes": "TZCYX"}, **kind)
    assert np.array_equal(read_channel(field(path, channel=3, time=1), "DNA"), stack[1, :, 3].max(0))
    for place, message in ((dict(time=0), "holds 5 channels, where one"), (dict(time=0, channel=5), "number 6")):
        with pytest.raises(BadImage, match=message):
            read_channel(field(path, **place), "DNA")


def test_planes_of_different_sizes_are_named(tmp_path):
    tifffile.imwrite(a := tmp_path / "a.tif", noise(20, 30))
    tifffile.imwrite(b := tmp_path / "b.tif", noise(20, 31))
    assert field_shape(field(a)) == (20, 30)
    with pytest.raises(BadImage, match=r"b\.tif: it is 31 x 20 pixels, but .*a\.tif is 30 x 20"):
        field_shape(Field({"DNA": (Plane(str(a)),), "ER": (Plane(str(b)),)}))
    with pytest.raises(BadImage, match=r"b\.tif: it is 31 x 20"):
        read_channel(field(a, b), "DNA", np.s_[:5, :5])


def test_illumination_functions_and_masks(tmp_path):
    np.save(light := tmp_path / "light.npy", function := 1 + noise(6, 8) / 4096)
    tifffile.imwrite(tmp_path / "mask.tif", np.zeros((6, 8), np.uint32))
    lit = Field(field("unread.tif").planes, {"DNA": str(light)}, {"Nuclei": str(tmp_path / "mask.tif")})
    np.testing.assert_array_equal(read_illumination(lit, "DNA"), function.astype(np.float32), strict=True)
    assert read_illumination(lit, "ER") is None
    assert not read_mask(lit, "Nuclei").any()
    for bad in (function - function.min(), function * np.nan, np.array([[{}]])):
        np.save(light, bad)
        with pytest.raises(BadImage, match=r"light\.npy"):
            read_illumination(lit, "DNA")


def test_real_files_equal_tifffile(real):
    root = real.parent / "images"
    for name in (
        "phenix_index/Version1/images/*ch5*",
        "bray_cloome/Mito*",
        "formats/imagexpress/*.tif",
        "*human/*d0.tif",
    ):
        path = min(root.glob(name))
        assert np.array_equal(read_channel(field(path), "DNA"), tifffile.imread(path))
