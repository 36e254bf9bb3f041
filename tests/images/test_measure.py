import runpy
from pathlib import Path

import cp_measure
import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import ConvexHull

from phenoatlas.errors import InputError
from phenoatlas.images.measure import measure
from phenoatlas.profiles.blocks import parallel
from phenoatlas.profiles.columns import why_dropped

peer = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "cellprofiler_peer.py"))["table"]


@pytest.fixture(scope="module", autouse=True)
def uncompiled():
    """cp_measure's NumPy version is its reference, and needs no minutes of compiling."""
    cp_measure.set_accelerator(None)
    yield
    cp_measure.set_accelerator("numba")


def stains(shape, seed=0, names=("DNA", "ER")):
    rng = np.random.default_rng(seed)
    return {name: ndimage.uniform_filter(rng.random(shape, np.float32) ** 3, 3) for name in names}


@pytest.fixture
def masks():
    """Three cells side by side, each with a nucleus of another size, all numbered alike."""
    cells, nuclei = np.zeros((2, 30, 70), np.int32)
    for k in range(3):
        cells[3:27, 3 + 22 * k : 23 + 21 * k] = nuclei[8 : 14 + k, 8 + 22 * k : 14 + 22 * k] = k + 1
    return {"Cells": cells, "Nuclei": nuclei}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(17, 60), st.integers(17, 60)),
    grain=st.sampled_from([0.5, 1.5, 4]),
    gain=st.sampled_from([0.01, 0.2, 1]),
)
def test_every_feature_equals_cp_measure_on_awkward_objects(seed, shape, grain, gain):
    """The objects have holes, come in pieces, and touch each other and the edge; the pixels have ties and zeros."""
    rng = np.random.default_rng(seed)
    labels = ndimage.gaussian_filter(rng.random((4, *shape)), (0, grain, grain), mode="wrap").argmax(axis=0)
    labels[0, :6] = [0, 1, 2, 3, 4, 5]
    labels[5, 3:9] = 6
    pixels = {name: np.rint(image * gain * 1000) / 1000 for name, image in stains(shape, seed, "ABC").items()}
    ours = measure(pixels, {"Cells": labels})
    theirs = peer(pixels, {"Cells": labels}).replace(np.inf, np.nan)
    names = ours.columns.drop(["ObjectNumber", "Cells_Location_Center_X", "Cells_Location_Center_Y"])
    pd.testing.assert_frame_equal(ours.set_index("ObjectNumber")[names], theirs[names], check_names=False, atol=1e-5)


def test_measurements_follow_the_label_value_whatever_the_numbering(masks):
    pixels = stains((30, 70))
    plain = measure(pixels, masks)
    cells, nuclei = np.array([0, 4_000_000_000, 7, 255], np.uint32), np.array([0, 9.0, 200, 7])
    table = measure(dict(reversed(pixels.items())), {"Nuclei": nuclei[masks["Nuclei"]], "Cells": cells[masks["Cells"]]})
    assert table["ObjectNumber"].tolist() == [7, 255, 4_000_000_000]
    assert table["Nuclei_Number_Object_Number"].tolist() == [200, 7, 9]
    assert table["Nuclei_AreaShape_Area"].tolist() == [42, 48, 36]
    assert table.columns.equals(plain.columns)
    features = [name for name in plain if not why_dropped(name)]
    np.testing.assert_allclose(table[features], plain[features].iloc[[1, 2, 0]], atol=1e-9)
    means = [pixels["ER"][masks["Nuclei"] == k].mean() for k in (2, 3, 1)]
    np.testing.assert_allclose(table["Nuclei_Intensity_MeanIntensity_ER"], means, rtol=1e-6)


def test_a_cell_may_have_two_nuclei_or_none(masks):
    nuclei = masks["Nuclei"]
    nuclei[nuclei == 3] = 0
    nuclei[18:22, 21:29] = 8  # Two columns in the first cell, four in the second.
    nuclei[:2, :2] = 9  # In no cell.
    table = measure(stains((30, 70)), masks)
    assert table["Cells_Children_Nuclei_Count"].tolist() == [1, 2, 0]
    assert table["Nuclei_Number_Object_Number"].tolist() == [1, 2, 0]
    np.testing.assert_array_equal(table["Nuclei_AreaShape_Area"], [36, (42 + 32) / 2, np.nan])
    assert (table["Cells_AreaShape_Area"] - table["Cytoplasm_AreaShape_Area"]).tolist() == [16 + 2, 20 + 6, 0]


def test_an_empty_field_has_the_same_columns(masks):
    pixels, nothing = stains((30, 70)), np.zeros((30, 70), np.uint8)
    full = measure(pixels, masks)
    empty, no_nuclei = (measure(pixels, {"Cells": cells, "Nuclei": nothing}) for cells in (nothing, masks["Cells"]))
    assert len(empty) == 0
    assert empty.columns.equals(full.columns)
    assert no_nuclei.columns.equals(full.columns)
    assert no_nuclei.filter(regex="^Nuclei_(?!Number)").isna().all(axis=None)


def test_black_overbright_and_negative_pixels_give_no_infinity(masks):
    dna = stains((30, 70))["DNA"]
    table = measure({"Black": 0 * dna, "Bright": 10 * dna, "Negative": dna - 0.25}, {"Spots": masks["Nuclei"]})
    assert not np.isinf(table).any(axis=None)
    assert table["Spots_Intensity_MaxIntensity_Bright"].min() > 1
    assert table["Spots_Correlation_Correlation_Bright_Negative"].tolist() == pytest.approx([1, 1, 1])
    assert table["Spots_Texture_Contrast_Black_3_00_256"].isna().all()


def test_threads_agree_and_inputs_are_left_alone(masks):
    fields = [stains((30, 70), seed, ["DNA"]) for seed in range(4)]
    for image in (*masks.values(), *(field["DNA"] for field in fields)):
        image.flags.writeable = False
    for field, table in zip(fields, parallel(lambda field: measure(field, masks), fields), strict=True):
        assert table.equals(measure(field, masks))


@pytest.mark.parametrize(
    ("pixels", "mask", "message"),
    [
        (np.ones((9, 9)), np.ones((9, 8), int), "Cells mask is 9 x 8 pixels, but the DNA channel is 9 x 9"),
        (np.ones((9, 9)), np.ones((9, 9, 3), int), "Cells mask has 3 dimensions"),
        (np.ones((9, 9)), np.full((9, 9), 0.5), "not whole numbers"),
        (np.ones((9, 9)), np.full((9, 9), -1), "negative"),
        (np.full((9, 9), np.nan), np.ones((9, 9), int), "DNA channel must hold finite"),
        (np.ones((9, 9), np.uint16), np.ones((9, 9), int), "scaled from 0 to 1"),
    ],
)
def test_bad_input_is_named(pixels, mask, message):
    with pytest.raises(InputError, match=message):
        measure({"DNA": pixels}, {"Cells": mask})


def test_shape_and_intensity_match_cellprofiler(real):
    folder = real.parent / "images" / "parity_examplehuman"
    pixels = {name: tifffile.imread(next(folder.glob(f"*d{n}.tif"))) / 255 for n, name in enumerate(["DNA", "PH3"])}
    labels = tifffile.imread(folder / "derived_nuclei_labels.tif")
    table = measure(pixels, {"Nuclei": labels, "Cells": labels}).set_index("ObjectNumber")
    nuclei, cells, cytoplasm = (
        pd.read_csv(folder / f"{kind}.csv.gz", index_col="ObjectNumber").loc[table.index]
        for kind in ("Nuclei", "Cells", "Cytoplasm")
    )
    theirs = nuclei.filter(regex="^(AreaShape|Intensity)_")
    ours = table["Nuclei_" + theirs.columns].set_axis(theirs.columns, axis=1)
    assert ours.shape == (137, 84)
    differ = ours.columns[~np.isclose(ours, theirs, rtol=1e-3, atol=1e-12).all(axis=0)]
    exceptions = "AreaShape_Orientation AreaShape_Solidity Intensity_MADIntensity_DNA Intensity_MADIntensity_PH3"
    assert sorted(differ) == exceptions.split()

    # Each exception has the cause that the docs give it.
    np.testing.assert_allclose(np.radians(ours["AreaShape_Orientation"]), theirs["AreaShape_Orientation"], atol=1e-9)
    for label, row in theirs.iterrows():
        for name, image in pixels.items():
            gaps = np.sort(np.abs(image[labels == label] - row[f"Intensity_MedianIntensity_{name}"]))
            shifted = np.interp(len(gaps) / 2, np.arange(len(gaps)), gaps)
            assert row[f"Intensity_MADIntensity_{name}"] == pytest.approx(shifted, abs=1e-6)
            assert ours.loc[label, f"Intensity_MADIntensity_{name}"] == pytest.approx(np.median(gaps), abs=1e-6)
        points = np.argwhere(labels == label)
        hull = ConvexHull((points[:, None] + [[0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]]).reshape(-1, 2)).equations
        box = np.argwhere(np.ones(np.ptp(points, axis=0) + 1)) + points.min(axis=0)
        beyond = (box @ hull[:, :2].T + hull[:, 2]).max(axis=1)
        assert table.loc[label, "Nuclei_AreaShape_ConvexArea"] == (beyond < 1e-9).sum()
        assert (beyond < -1e-9).sum() <= round(len(points) / row["AreaShape_Solidity"]) <= (beyond < 1e-9).sum()

    # The cytoplasm gives up the same pixels to its nucleus.
    taken = table["Cells_AreaShape_Area"] - table["Cytoplasm_AreaShape_Area"]
    assert (taken == cells["AreaShape_Area"] - cytoplasm["AreaShape_Area"]).all()


def test_names_are_those_of_jump(real, masks):
    table = real.parent / "images" / "parity_jump_BR00117006" / "BR00117006_shrunken.csv.gz"
    ours = measure(stains((30, 70), names=["DNA", "RNA", "AGP"]), masks).columns
    unknown = [name for name in ours.difference(pd.read_csv(table, nrows=0).columns) if not why_dropped(name)]
    assert unknown == [f"{kind}_AreaShape_ConvexArea" for kind in ("Cells", "Cytoplasm", "Nuclei")]
