import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from phenoatlas.datasets.images import MECHANISMS
from phenoatlas.datasets.painting import TRAITS, Optics, paint
from phenoatlas.errors import InputError
from phenoatlas.images.segment import count_cells, nuclear_channel, segment


def object_f1(truth, found):
    """At an intersection over union above 0.5, an object can match only one other."""
    columns = int(found.max()) + 1
    both = np.bincount((truth.astype(int) * columns + found).ravel(), minlength=(int(truth.max()) + 1) * columns)
    both = both.reshape(-1, columns)
    true_areas, areas = both.sum(axis=1)[1:], both.sum(axis=0)[1:]
    matches = (3 * both[1:, 1:] > true_areas[:, None] + areas).sum()
    return 2 * matches / (np.count_nonzero(true_areas) + np.count_nonzero(areas))


def simulated(diameter=16, mechanism="", seed=0):
    """Pixels, the true masks less the cells whose nucleus touches the edge, and the count of all nuclei."""
    rng = np.random.default_rng(seed)
    traits = np.array([MECHANISMS.get(mechanism, {}).get(trait, 0.0) for trait in TRAITS])
    stains, masks = paint(rng, (14 * diameter, 13 * diameter + 1), traits, diameter, 0.7)
    pixels = Optics.draw(rng, 1).photograph(stains, np.ones(5), rng)
    nuclei = masks["Nuclei"]
    edge = np.concatenate([nuclei[0], nuclei[-1], nuclei[:, 0], nuclei[:, -1]])
    whole = {kind: labels * (np.isin(labels, nuclei) & ~np.isin(labels, edge)) for kind, labels in masks.items()}
    return {name: image / np.float32(65535) for name, image in pixels.items()}, whole, len(np.unique(nuclei)) - 1


@settings(max_examples=16)
@given(diameter=st.sampled_from([8, 13, 24, 45]), mechanism=st.sampled_from(["", *MECHANISMS]), seed=st.integers(0, 99))
def test_simulated_cells_are_found_at_any_magnification(diameter, mechanism, seed):
    pixels, truth, count = simulated(diameter, mechanism, seed)
    masks = segment(pixels)
    assert count_cells(pixels["DNA"]) == pytest.approx(count, rel=0.06, abs=1)
    assert object_f1(truth["Nuclei"], masks["Nuclei"]) >= 0.9
    assert object_f1(truth["Cells"], masks["Cells"]) >= 0.7
    for part in ("Nuclei", "Cytoplasm"):
        assert np.array_equal(np.unique(masks[part]), np.arange(masks["Cells"].max() + 1))
        assert np.array_equal(masks[part], masks["Cells"] * (masks[part] > 0))


def test_two_channels_of_eight_bits_and_bright_field_is_no_stain():
    pixels, truth, _ = simulated()
    pixels = {"Hoechst": np.rint(pixels["DNA"] * 255) / 255, "GFP": np.rint(pixels["ER"] * 255) / 255}
    masks = segment(pixels)
    assert min(object_f1(truth[kind], masks[kind]) for kind in truth) >= 0.9
    assert np.array_equal(segment(pixels | {"Brightfield": pixels["GFP"][::-1]})["Cells"], masks["Cells"])


def test_a_lone_channel_is_nuclear_and_its_cells_are_rims():
    pixels, truth, count = simulated()
    masks = segment({"ch1": pixels["DNA"]})
    assert object_f1(truth["Nuclei"], masks["Nuclei"]) >= 0.95
    assert 1.2 < np.count_nonzero(masks["Cells"]) / np.count_nonzero(masks["Nuclei"]) < 2.2
    assert count_cells((pixels["DNA"] * 65535).astype(np.uint16)) == count_cells(pixels["DNA"] * 1e-3) == count


def test_touching_nuclei_are_split_but_long_ones_and_those_with_nucleoli_are_not():
    y, x = np.mgrid[:160, :220]
    dna = np.zeros(y.shape, np.float32)
    for row, column, long, brightness in [(40, 40, 1, 1), (40, 62, 1, 1), (110, 60, 2.5, 1), (40, 160, 1, 10)]:
        dna[np.hypot(y - row, (x - column) / long) < 12] = brightness
    dna[(np.hypot(y - 110, x - 160) < 12) & (np.hypot(y - 110, x - 162) > 3)] = 0.6
    dna = 0.05 * ndimage.gaussian_filter(dna, 1) + 0.005
    assert count_cells(dna) == 5
    assert segment({"DNA": dna})["Nuclei"][110, 162] > 0


@pytest.mark.parametrize("kind", ["black", "noise", "shading", "few grey levels", "hot pixels", "tiny"])
def test_an_empty_field_has_no_cells(kind):
    rng = np.random.default_rng(0)
    noise = rng.normal(500, 20, (400, 500))
    dna = {
        "black": 0 * noise,
        "noise": noise,
        "shading": noise * (1 - 0.4 * np.linspace(-1, 1, 500) ** 2),
        "few grey levels": rng.poisson(0.05, noise.shape),
        "hot pixels": noise + 60_000 * (rng.random(noise.shape) < 1e-4),
        "tiny": noise[:1, :3],
    }[kind].astype(np.float32) / 65535
    assert count_cells(dna) == 0
    assert not any(labels.any() for labels in segment({"DNA": dna, "ER": dna}).values())


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        (["RNA", "OrigDNA"], "OrigDNA"),
        (["Alexa 488", "HOECHST 33342"], "HOECHST 33342"),
        (["H2B-GFP", "DAPI"], "DAPI"),
        (["GFP", "DRAQ"], "DRAQ"),
        (["mtDNA", "Nuclei"], "Nuclei"),
        (["Nucleoli", "ERSyto", "ch1"], None),
    ],
)
def test_the_nuclear_channel_is_known_by_name(channels, expected):
    assert nuclear_channel(channels) == expected


def test_without_a_nuclear_channel_the_error_says_what_to_do():
    with pytest.raises(InputError, match=r"ch1, ch2.*--channels"):
        segment({"ch1": np.ones((20, 20)), "ch2": np.ones((20, 20))})


@pytest.fixture(scope="module")
def jump(real):
    """A JUMP field, and the objects inside CellProfiler's outlines."""
    folder = real.parent / "images" / "parity_jump_BR00117006"
    pixels = {
        name: tifffile.imread(folder / f"r01c01f01p01-ch{n}sk1fk1fl1.tiff") / np.float32(65535)
        for name, n in dict(AGP=2, RNA=3, DNA=5).items()
    }
    masks = {}
    for kind, name in dict(Nuclei="nuclei", Cells="cell").items():
        outline = np.array(Image.open(next(folder.glob(f"*_{name}_outlines.png")))) > 0
        labels = ndimage.label(~outline)[0]
        if kind == "Nuclei":
            labels[labels == np.bincount(labels.ravel()).argmax()] = 0
        else:
            labels[~np.isin(labels, labels[ndimage.binary_erosion(masks["Nuclei"] > 0, iterations=3)])] = 0
        grown = ndimage.grey_dilation(labels, footprint=ndimage.generate_binary_structure(2, 1))
        masks[kind] = np.where(outline, grown, labels)
        assert len(np.unique(masks[kind])) - 1 == 188
    return pixels, masks


@pytest.mark.parametrize("variant", ["as it is", "8 bits", "half size", "third size"])
def test_nuclei_and_cells_match_cellprofilers_outlines(jump, variant):
    pixels, truth = jump
    step = {"half size": 2, "third size": 3}.get(variant, 1)
    pixels = {name: image.reshape(1080 // step, step, -1, step).mean(axis=(1, 3)) for name, image in pixels.items()}
    if variant == "8 bits":
        pixels = {name: np.rint(image * 255) / 255 for name, image in pixels.items()}
    masks = segment(pixels)
    scores = {kind: object_f1(truth[kind][step // 2 :: step, step // 2 :: step], masks[kind]) for kind in truth}
    print(f"\n{variant}: {masks['Nuclei'].max()} nuclei; F1", *(f"{kind} {f1:.3f}" for kind, f1 in scores.items()))
    assert min(scores.values()) >= 0.9


def test_small_nuclei_of_another_cell_type_match_cellprofilers(real):
    folder = real.parent / "images" / "parity_examplehuman"
    nuclei = segment({"DNA": tifffile.imread(next(folder.glob("*d0.tif"))) / np.float32(255)})["Nuclei"]
    known = tifffile.imread(folder / "derived_nuclei_labels.tif")
    assert nuclei.max() == pytest.approx(289, rel=0.05)
    # Only 137 of CellProfiler's 289 nuclei are in the mask, so this is recall.
    recall = object_f1(known, nuclei) * (137 + nuclei.max()) / 2 / 137
    print(f"\nExampleHuman: {nuclei.max()} nuclei; {137 * recall:.0f} of 137 found")
    assert recall >= 0.95


def test_cells_fill_a_confluent_field_and_stop_at_bare_ground(real):
    folder = real.parent / "images"
    names = dict(DNA="Hoechst", ER="ERSyto", RNA="ERSytoBleed", AGP="Ph_golgi", Mito="Mito")
    sheet = segment({name: tifffile.imread(folder / f"bray_cloome/{file}.tif") / 65535 for name, file in names.items()})
    assert (sheet["Cells"][100:420, 100:600] > 0).mean() > 0.97
    files = sorted(folder.glob("cpjump1/AMG900/*.tiff"))
    sparse = segment(
        {name: tifffile.imread(f) / 65535 for name, f in zip(["Mito", "AGP", "RNA", "ER", "DNA"], files, strict=True)}
    )
    # The middle of this uncorrected field is twice as bright as its corners, and this patch of it is bare.
    assert not sparse["Cells"][240:310, 450:700].any()
