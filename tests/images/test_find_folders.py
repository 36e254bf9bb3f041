"""Folders of images, by pattern or as a microscope writes them. A file is empty unless its header is needed."""

import itertools
import uuid

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile

from phenoatlas import InputError
from phenoatlas.images.find import find_images, holds_images
from phenoatlas.images.planes import field_shape, read_channel

STACK = np.random.default_rng(0).integers(1, 255, (3, 8, 10), np.uint8)


def make(folder, template, *values, pixels=None):
    for parts in itertools.product(*values):
        (path := folder / template.format(*parts)).parent.mkdir(parents=True, exist_ok=True)
        path.touch() if pixels is None else tifffile.imwrite(path, pixels, photometric="minisblack")


def places(images):
    return ["/".join(row) for row in images.metadata[[*images.well_columns, "Metadata_Site"]].to_numpy()]


def files(images, channel, field=0):
    return [plane.path.rpartition("/")[2] for plane in images.fields[field].planes[channel]]


def said(images):
    return " ".join(f"{note.heading} {' '.join(note.items)}" for note in images.notes)


@pytest.mark.parametrize(
    "pattern",
    [
        "{plate}/{well}_s{site}_z{z}_{channel}.tif",
        "{Plate}/{row}{col}_s{field:02d}_z{plane}_{channel}",
        "{plate}/**/{well}_s{site}_z{z}_{channel}*",
        r"(?P<Plate>\d+)/(?P<Well>[A-P]\d+)_s(?P<Site>\d+)_z(?<Z>\d)_(?P<ChannelName>[A-Z]+)\.",
    ],
)
def test_patterns(tmp_path, pattern):
    make(tmp_path, "{}/{}_s{}_z{}_{}.TIF", ["01", "2"], ["B10", "B9"], ["02", "10"], [1, 2], ["GFP", "DAPI"])
    make(tmp_path, "01/{}", ["B9_s02_z1_GFP_thumb.TIF", "overview.png", "notes.txt", "._B9_s02_z1_GFP.TIF"])
    images = find_images(tmp_path, pattern=pattern)
    assert places(images)[:5] == ["01/B09/2", "01/B09/10", "01/B10/2", "01/B10/10", "2/B09/2"]
    assert images.channels == ("DNA", "GFP") and files(images, "DNA") == ["B9_s02_z1_DAPI.TIF", "B9_s02_z2_DAPI.TIF"]
    assert "1 file: thumbnails" in said(images) and "1 file: --pattern does not match" in said(images)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{well}-{channel}.png", r"matches none of the images in .*: A01_1_DNA\.tif"),
        ("{well}_*_{channel}.tif", r"A01_1_DNA\.tif and .*A01_2_DNA\.tif are both DNA"),
        ("*.tif", "must name the parts"),
        ("{well", "cannot be read"),
        ("(?P<well>[", "cannot be read"),
        ("{row}01_{site}_{channel}", "both a row and a column"),
        ("{well}_{site}_{field}", "names the site twice"),
        (None, r"A01_1_DNA\.tif seem to hold wells"),
    ],
)
def test_a_wrong_pattern_is_explained(tmp_path, pattern, message):
    make(tmp_path, "A01_{}_DNA.tif", [1, 2], pixels=STACK[0])
    with pytest.raises(InputError, match=message):
        find_images(tmp_path, pattern=pattern)


def test_frames_with_no_well_belong_to_their_folder(tmp_path):
    make(tmp_path, "film/{}.tif", [10, 9], pixels=STACK[0])
    assert places(find_images(tmp_path / "film", pattern="{time}")) == ["film/film/9/1", "film/film/10/1"]


def test_folders_are_plates_only_if_wells_repeat_and_each_may_name_its_stains_otherwise(tmp_path):
    make(tmp_path / "screen", "{0}/{1}/{1}_{2}.tif", ["p1"], ["A01", "A02"], ["DAPI", "nuclei_mask"])
    one = find_images(tmp_path / "screen", pattern="{well}_{channel}.tif")
    assert places(one) == ["screen/A01/1", "screen/A02/1"] and set(one.fields[0].masks) == {"Nuclei"}
    assert "the folders are one plate" in said(one)
    make(tmp_path / "screen", "p2/A01/A01_Hoechst.tif")
    two = find_images(tmp_path / "screen", pattern="{well}_{channel}.tif")
    assert places(two) == ["p1/A01/1", "p1/A02/1", "p2/A01/1"] and two.channels == ("DNA",)


@pytest.mark.parametrize(
    ("offered", "option", "expected"),
    [
        ("Cy5 Cy3 DAPI FITC TexasRed BF", None, "DNA=DAPI ER=FITC RNA=Cy3 AGP=TexasRed Mito=Cy5"),
        ("Cy5 DAPI FITC", None, "DNA=DAPI Cy5=Cy5 FITC=FITC"),
        ("DAPI Hoechst", None, "DAPI=DAPI Hoechst=Hoechst"),
        ("BF", None, "Brightfield=BF"),
        ("w10 w2", None, "ch2=w2 ch10=w10"),
        ("w10 w2", "GFP, dapi", "GFP=w2 DNA=w10"),
        ("1 2 3", "ch3=DNA,GFP=1", "DNA=3 GFP=1"),
        ("1 2 3", {"2": "DNA"}, "DNA=2"),
        ("1 2", "2,1", "ch2=2 ch1=1"),
        ("Hoechst GFP BF", ["brightfield", "DNA"], "Brightfield=BF DNA=Hoechst"),
        ("DNA ER", "DNA=ER,ER=DNA", "ER=DNA DNA=ER"),
    ],
)
def test_channels_are_named_chosen_and_ordered(tmp_path, offered, option, expected):
    make(tmp_path, "{}.tif", offered.split())
    images = find_images(tmp_path, pattern="{channel}.tif", channels=option)
    assert " ".join(f"{name}={files(images, name)[0][:-4]}" for name in images.channels) == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [("DNA", r"1\.tif.*no channel 'DNA'. It has: ch1, ch2. Name them"), ("1=DNA,2=DAPI", "DNA twice"), ("=", "takes")],
)
def test_wrong_channels_are_explained(tmp_path, option, message):
    make(tmp_path, "{}.tif", [1, 2])
    with pytest.raises(InputError, match=message):
        find_images(tmp_path, pattern="{channel}.tif", channels=option)


def harmony(folder, plate, stains, mapped):
    def tags(**values):
        return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())

    images = entries = ""
    for number, stain in enumerate(stains, 1):
        entries += f'<Entry ChannelID="{number}">{tags(ChannelName=stain)}</Entry>' * mapped
        for site, z in itertools.product([1, 2, 3], [1, 2]):
            url = f"r02c03f0{site}p0{z}-ch{number}sk1fk1fl1.tiff" * ((site, number) != (3, 1))
            place = tags(URL=url, Row=2, Col=3, FieldID=site, PlaneID=z, TimepointID=0, ChannelID=number)
            images += tags(Image=place + tags(ChannelName=stain) * (not mapped))
            make(folder, url or "unused")
    body = tags(Plates=tags(Plate=tags(PlateID=plate)), Maps=tags(Map=entries), Images=images)
    (folder / ("Index.xml" if mapped else "Index.idx.xml")).write_text(f'<Data xmlns="urn:harmony">{body}</Data>')


def test_phenix_plates_line_up_whatever_their_order_of_channels(tmp_path):
    stains = ["Alexa 647", "Alexa 568", "488 long", "Alexa 488", "HOECHST 33342", "Brightfield"]
    harmony(first := tmp_path / "01__2021-01-01T10_00_00-Measurement 1/Images", "01", stains, mapped=False)
    harmony(tmp_path / "other/images", "02", stains[4::-1], mapped=True)
    images = find_images(tmp_path)
    assert places(images) == ["01/B03/1", "01/B03/2", "02/B03/1", "02/B03/2"]
    assert images.channels == ("DNA", "ER", "RNA", "AGP", "Mito") and "took no image" in said(images)
    assert [name[13:16] for field in (0, 2) for name in files(images, "DNA", field)] == ["ch5", "ch5", "ch1", "ch1"]
    chosen = find_images(sorted(first.glob("*f02p01*")), channels="5,Mito")
    assert places(chosen) == ["01/B03/2"] and chosen.channels == ("DNA", "Mito")
    (first / "Index.idx.xml").write_text("<Data><Images>")
    with pytest.raises(InputError, match=r"Index\.idx\.xml: it cannot be read"):
        find_images(tmp_path)
    (first / "Index.idx.xml").unlink()
    assert places(find_images(first, channels="ch5=DNA")) == ["01/B03/1", "01/B03/2", "01/B03/3"]


def test_yokogawa(tmp_path):
    make(tmp_path, "{}/Assay_D08_T000{}F001L01A01Z0{}C0{}.tif", ["p1", "p2"], [1, 2], [1, 2], [1, 2, 3])
    make(tmp_path, "p1/SC_BP445-45_20x_M01_CH01.tif")
    for plate, stains in (("p1", ["GFP", "Hoechst"]), ("p2", ["DAPI", "GFP"])):
        listed = "".join(f'<b:Channel b:Ch="{n}" b:Target="{stain}"/>' for n, stain in enumerate(stains, 1))
        lamp = '<b:Channel b:Ch="3" b:Target="Ch3" b:Kind="Brightfield"/>'
        (tmp_path / plate / "a.mes").write_text(f'<b:Setting xmlns:b="urn:bts">{listed}{lamp}</b:Setting>')
    (lost := tmp_path / "p1/Assay_D08_T0002F001L01A01Z02C01.tif").unlink()
    (tmp_path / "p1/MeasurementData.mlf").write_text(f"<D><MeasurementRecord>{lost.name}</MeasurementRecord></D>")
    images = find_images(tmp_path)
    assert places(images) == ["p1/D08/1/1", "p1/D08/2/1", "p2/D08/1/1", "p2/D08/2/1"]
    assert [name[-10:-4] for f in (0, 2) for name in files(images, "DNA", f)] == [
        "Z01C02",
        "Z02C02",
        "Z01C01",
        "Z02C01",
    ]
    assert images.channels == ("DNA", "GFP") and lost.name in said(images) and "fewer z planes" in said(images)


def test_imagexpress(tmp_path):
    ending = str(uuid.UUID(int=17 << 120)).upper() + ".tif"
    make(
        tmp_path,
        "TimePoint_1/{}My_plate_B02_s{}_w{}{}" + ending,
        ["", "ZStep_1/", "ZStep_2/"],
        [1, 12],
        [1, 2],
        ["", "_thumb"],
    )
    (tmp_path / "My_plate.HTD").write_bytes(b'"Description", "\xb5"\r\n"WaveName1", "FITC"\r\n"WaveName2", "DAPI"\r\n')
    images = find_images(tmp_path)
    assert places(images) == ["My_plate/B02/1", "My_plate/B02/12"] and images.channels == ("DNA", "FITC")
    assert [plane.path.split("/")[-2] for plane in images.fields[0].planes["DNA"]] == ["ZStep_1", "ZStep_2"]
    assert "12 files: thumbnails" in said(images) and "4 files: projections" in said(images)


def test_loose_files_of_one_channel_each(tmp_path):
    make(tmp_path, "{}_{}.tif", ["drug", "control"], ["Ph_golgi", "Hoechst"], pixels=STACK[0])
    images = find_images(tmp_path / "*.tif")
    assert images.metadata["Metadata_Well"].tolist() == ["control", "drug"] and images.channels == ("DNA", "AGP")
    make(tmp_path, "odd/x_{}.tif", ["red", "green"], pixels=STACK[0])
    assert files(find_images(tmp_path / "odd", channels="red=DNA,green"), "DNA") == ["x_red.tif"]
    assert len(find_images(tmp_path / "odd", channels="DNA")) == 2
    with pytest.raises(InputError, match=r"do not say which channel each is: x_green\.tif"):
        find_images(tmp_path / "odd")


def test_loose_files_of_several_channels(tmp_path):
    for name, order in (("a", [0, 1, 2]), ("b", [2, 0, 1])):
        header = {"axes": "CYX", "Channel": {"Name": [("GFP", "DAPI", "Actin")[number] for number in order]}}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", STACK[order], photometric="minisblack", metadata=header)
    images = find_images(tmp_path)
    assert images.channels == ("DNA", "Actin", "GFP") and images.metadata["Metadata_Well"].tolist() == ["a", "b"]
    assert all(np.array_equal(read_channel(field, "DNA"), STACK[1]) for field in images.fields)
    make(tmp_path, "plain.tif", pixels=STACK)
    (tmp_path / "colour.png").write_bytes(imagecodecs.png_encode(np.dstack(STACK)))
    for name in ("plain.tif", "colour.png"):
        assert np.array_equal(
            read_channel(find_images(tmp_path / name, channels="ER,AGP,DNA").fields[0], "DNA"), STACK[2]
        )
    (tmp_path / "grey.png").write_bytes(imagecodecs.png_encode(np.dstack([STACK[0]] * 3)))
    assert find_images(tmp_path / "grey.png").channels == ("ch1",)


def test_nothing_to_find(tmp_path):
    make(tmp_path, "a.czi")
    for source, message in (
        (tmp_path, "holds no images"),
        (tmp_path / "b", "no such file"),
        (tmp_path / "a.czi", "kinds"),
    ):
        with pytest.raises(InputError, match=message):
            find_images(source)


@pytest.mark.parametrize("version", [1, 5, 7])
def test_real_phenix_indexes_agree_with_their_load_data(real, version):
    folder = real.parent / f"images/phenix_index/Version{version}"
    table, images = pd.read_csv(next(folder.glob("*.csv"))).iloc[0], find_images(folder / "images")
    expected = {name[13:]: [file] for name, file in table.items() if name.startswith("FileName_Orig")}
    assert {name: files(images, name) for name in images.channels} == {
        name: file for name, file in expected.items() if name not in ("Brightfield", "DPC")
    }
    assert places(images) == [f"{table['Metadata_Plate']}/A01/1"]


@pytest.mark.parametrize(
    ("folder", "pattern", "channels", "count", "last"),
    [
        ("bbbc013", "Channel{channel}-*-{row}-{column}.tif", "1=GFP,2=DNA", 48, "Channel2-48-D-12"),
        (
            "cpjump1",
            "{treatment}/r{row}c{column}f{site}p{z}-ch{channel}sk*",
            "Mito,AGP,RNA,ER,DNA",
            5,
            "r14c09f05p01-ch5",
        ),
        ("bray_cloome", "{channel}.tif", "Mito,ERSyto,Hoechst", 1, "Hoechst"),
        ("bbbc010", "*_{well}_w{channel}_*.tif", "2=Brightfield", 32, "B16_w2"),
        ("cpjump1/labels.csv", None, "DNA", 5, "r01c21f05p01-ch5"),
        ("formats/imagexpress", None, "FITC_05", 1, "w1E94"),
        ("formats/yokogawa_cv8000", None, None, 1, "Z01C02"),
    ],
)
def test_real_folders(real, folder, pattern, channels, count, last):
    images = find_images(source := real.parent / "images" / folder, pattern=pattern, channels=channels)
    assert holds_images(source) and len(images) == count and last in files(images, images.channels[-1], -1)[0]
    assert min(field_shape(images.fields[-1])) > 500


@pytest.mark.parametrize(
    ("listing", "folder", "count", "depths"),
    [
        ("imagexpress_faim", "Projection-Mix", 4, [10, 10, 1, 1]),
        ("imagexpress_faim", "1well-3C-2S-Zmix-T", 4, [1, 1, 1]),
        ("imagexpress_faim", "9987_Plate_3434", 4, [2, 2, 2]),
        ("imagexpress_faim", "9987_Plate_3435", 8, [1, 1]),
        ("yokogawa_cv8000_faim", "CV8000", 12, [4, 4]),
    ],
)
def test_real_listings(real, tmp_path, listing, folder, count, depths):
    lines = (real.parent / f"images/formats/listings/{listing}.txt").read_text().splitlines()
    make(tmp_path, "{}", [line for line in lines if f"/{folder}/" in line and line.lower().endswith(".tif")])
    images = find_images(tmp_path)
    assert len(images) == count and [len(planes) for planes in images.fields[0].planes.values()] == depths
