import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage, stats

from phenoatlas.datasets.images import MECHANISMS, ImageSimulation, simulate_images
from phenoatlas.datasets.molecules import GROUPS, LIBRARY_SIZE, molecules
from phenoatlas.datasets.painting import TRAITS, Optics, paint
from phenoatlas.errors import InputError
from phenoatlas.images.find import find_images
from phenoatlas.images.planes import read_channel, read_mask

SMALL = dict(size=48, compounds=2, controls=1, positives=1, replicates=1)


def test_the_files_are_found_with_their_labels_and_true_masks(tmp_path):
    design = SMALL | dict(size=(70, 90), labs=2, sites=2, doses=(1, 10), masks=True, compression="lzw")
    screen = simulate_images(tmp_path / "written", **design)
    images = find_images((tmp_path / "written").rename(tmp_path / "moved"))
    assert images.channels == ("DNA", "ER", "RNA", "AGP", "Mito")
    places = ["Metadata_Plate", "Metadata_Well", "Metadata_Site", "Metadata_Compound", "Metadata_SMILES"]
    known = images.metadata[places].astype(str).merge(screen.fields.astype(dict.fromkeys(places, str)))
    assert len(known) == len(images) == 2 * 2 * (2 * 2 + 2)
    assert set(known["Metadata_pert_type"]) == {"trt", "negcon", "poscon"}
    for field, cells in zip(images.fields, known["cells"], strict=True):
        dna, nuclei = read_channel(field, "DNA"), read_mask(field, "Nuclei")
        assert (dna.shape, dna.dtype, len(np.unique(nuclei)) - 1) == ((70, 90), np.uint16, cells)
        assert not cells or dna[nuclei > 0].mean() > 3 * dna[nuclei == 0].mean()
        assert np.array_equal(nuclei, read_mask(field, "Cells") * (nuclei > 0))
    with tifffile.TiffFile(images.fields[0].name) as file:
        assert file.pages[0].compression.name == "LZW"
    orders = pd.read_csv(tmp_path / "moved/load_data.csv").set_index("Metadata_Source").filter(regex="^FileName")
    orders = orders.map(lambda name: name[-5]).drop_duplicates()
    assert orders.index.tolist() == ["lab_1", "lab_2"]


def test_the_seed_decides_every_byte(tmp_path):
    def written(name, seed):
        simulate_images(tmp_path / name, **SMALL, seed=seed)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert written("a", 1) == written("b", 1) != written("c", 2)


def test_response_follows_dose_and_dose_does_not_follow_column(tmp_path):
    design = dict(size=96, compounds=1, first_compound=3, doses=(0.03, 0.3, 1, 3, 30), controls=1, positives=1)
    screen = simulate_images(tmp_path, **design, replicates=8, masks=True)
    assert screen.truth["mechanism"].tolist() == ["pi3k", "pi3k", ""]
    ratios = []
    for row in pd.read_csv(screen.load_data).itertuples():
        files = (row.FileName_OrigRNA, row.ObjectsFileName_Nuclei, row.ObjectsFileName_Cells)
        rna, nuclei, cells = (tifffile.imread(tmp_path / row.Metadata_Plate / name) for name in files)
        ratios.append(rna[nuclei > 0].mean() / rna[cells > nuclei].mean())
    fields = screen.fields
    assert stats.spearmanr(ratios, fields["Metadata_Dose"]).statistic > 0.85
    assert stats.spearmanr(fields["Metadata_Well"].str[1:].astype(int), fields["Metadata_Dose"]).pvalue > 0.05


def test_a_large_library_spills_onto_plates_that_each_have_controls():
    wells = ImageSimulation(compounds=400, doses=(1, 10), labs=2).plate_maps(np.random.default_rng(0))
    assert not wells.duplicated(["Metadata_Plate", "Metadata_Well"]).any()
    assert wells.query("Metadata_pert_type == 'negcon'").groupby("Metadata_Plate").size().tolist() == [8] * 12
    assert wells.query("compound < 400").groupby(["compound", "Metadata_Dose", "lab"]).size().tolist() == [2] * 1600


def mean_shape(labels, name):
    from skimage.measure import regionprops_table

    return np.median(regionprops_table(labels, properties=[name])[name])


def grain(image, where):
    return np.abs(ndimage.laplace(image))[ndimage.binary_erosion(where)].mean() / image[where].mean()


READINGS = {
    "number": (0.5, lambda stains, masks: masks["Nuclei"].max()),
    "size": (0.4, lambda stains, masks: mean_shape(masks["Cells"], "area")),
    "nuclear_size": (0.3, lambda stains, masks: mean_shape(masks["Nuclei"], "area")),
    "elongation": (0.4, lambda stains, masks: mean_shape(masks["Nuclei"], "eccentricity") ** 2),
    "spikes": (1.1, lambda stains, masks: 1 - mean_shape(masks["Cells"], "solidity")),
    "lobes": (1.8, lambda stains, masks: 1 - mean_shape(masks["Nuclei"], "solidity")),
    "Mito": (0.4, lambda stains, masks: stains["Mito"][masks["Cells"] > 0].mean()),
    "foci": (4, lambda stains, masks: grain(stains["DNA"], masks["Nuclei"] > 0)),
    "vesicles": (4, lambda stains, masks: grain(stains["AGP"], masks["Cells"] > masks["Nuclei"])),
    "fragments": (4, lambda stains, masks: grain(stains["Mito"], masks["Cells"] > masks["Nuclei"])),
    "vacuoles": (5, lambda stains, masks: grain(stains["ER"], masks["Cells"] > masks["Nuclei"])),
}


@pytest.mark.parametrize("trait", READINGS)
def test_each_trait_shows_in_the_picture(trait):
    change, read = READINGS[trait]
    before, after = (
        read(*paint(np.random.default_rng(0), (300, 300), size * (np.array(TRAITS) == trait), 20, 0.3))
        for size in (0, change)
    )
    assert after > 1.2 * before


def test_optics_scale_blur_and_shade():
    step = np.zeros((201, 201), np.float32)
    step[:, 100:] = 1
    stains = dict.fromkeys(["DNA", "ER", "RNA", "AGP", "Mito"], step)
    sharp, soft = (
        Optics(np.arange(1, 6) * 5000.0, 0, blur, 0.4, np.arange(5)).photograph(
            stains, np.ones(5), np.random.default_rng(0)
        )
        for blur in (0.3, 2)
    )
    assert sharp["Mito"][100, 110] / sharp["DNA"][100, 110] == pytest.approx(5, rel=0.1)
    assert sharp["Mito"][0, -1] / sharp["Mito"][100, 110] == pytest.approx(0.6, rel=0.05)
    assert sharp["Mito"][100, 98] < 100 < 3000 < soft["Mito"][100, 98]


def test_the_molecules_are_valid_distinct_and_carry_their_mechanism_across_scaffolds():
    from rdkit import Chem
    from rdkit.Chem.Scaffolds import MurckoScaffold

    library = molecules(0, 1200)
    parsed = list(map(Chem.MolFromSmiles, library["smiles"]))
    assert None not in parsed
    assert len(set(map(Chem.MolToSmiles, parsed))) == 1200
    scaffolds = pd.Series([MurckoScaffold.MurckoScaffoldSmiles(mol=molecule) for molecule in parsed])
    assert scaffolds.nunique() > 600
    assert set(library["mechanism"]) == {"", *MECHANISMS}
    for mechanism, groups in GROUPS.items():
        patterns = [Chem.MolFromSmiles(group) for group in groups[:2]]
        has_group = np.array([any(map(molecule.HasSubstructMatch, patterns)) for molecule in parsed])
        assert has_group[library["mechanism"] == mechanism].all()
        assert has_group[library["mechanism"] != mechanism].mean() < 0.1
        assert scaffolds[library["mechanism"] == mechanism].nunique() > 50


def test_a_compound_is_the_same_in_every_simulation_and_no_effect_gives_a_null_screen():
    one, other = ImageSimulation(seed=1).compound_table(), ImageSimulation(first_compound=5, seed=2).compound_table()
    pd.testing.assert_frame_equal(one[5:12].reset_index(drop=True), other[:7])
    null = ImageSimulation(effect=0).compound_table()
    assert not null[["active", *TRAITS]].any(axis=None)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (dict(lab=2), "Unknown option 'lab'"),
        (dict(labs=0), "labs is 1 or more"),
        (dict(sites=1.5), "sites is a whole number"),
        (dict(size=100_000), "sides"),
        (dict(size=(64, 64, 5)), "sides"),
        (dict(doses=(0, 1)), "Doses"),
        (dict(controls=384), "383 controls"),
        (dict(compression="jpeg"), "none, lzw"),
        (dict(compounds=LIBRARY_SIZE + 1), "The library has"),
    ],
)
def test_a_bad_design_is_named_and_writes_nothing(tmp_path, design, message):
    with pytest.raises(InputError, match=message):
        simulate_images(tmp_path / "out", **design)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "load_data.csv").write_text("mine")
    with pytest.raises(InputError, match="new or empty"):
        simulate_images(tmp_path, **SMALL)
    assert (tmp_path / "load_data.csv").read_text() == "mine"
