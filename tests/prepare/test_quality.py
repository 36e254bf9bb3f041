import numpy as np
import pytest

from phenoatlas import load
from phenoatlas.prepare.quality import plate_quality, quality_notes, z_prime


@pytest.fixture
def plates(small_screen):
    """Six plates, each with eight wells of a strong positive control."""
    raw = small_screen(labs=1, plates_per_batch=6, active_share=0, layout="fixed").profiles
    positive = np.isin(raw.design.position, raw.design.position[~raw.design.control][:8])
    raw.matrix[positive] += 10 * raw.matrix.std(0)
    raw.metadata.loc[positive, "Metadata_Compound"] = "staurosporine"
    return load(raw, positive="Compound=staurosporine")


def reasons(profiles):
    table = plate_quality(profiles)
    return table[table["failed"]].set_index("plate")["reason"].to_dict()


def test_z_prime_of_one_feature_is_the_textbook_one():
    rng = np.random.default_rng(0)
    positive, negative = rng.normal(12, 1.5, (400, 1)), rng.normal(0, 1, (400, 1))
    expected = 1 - 3 * (positive.std() + negative.std()) / (positive.mean() - negative.mean())
    assert z_prime(positive, negative) == pytest.approx(expected, abs=0.01)


def test_z_prime_does_not_separate_noise_however_many_features():
    noise = np.random.default_rng(0).normal(size=(2, 8, 5000))
    assert z_prime(*noise) < 0


def test_good_plates_pass(plates):
    assert reasons(plates) == {}
    assert (plate_quality(plates)["z_prime"] > 0.5).all()


def test_each_kind_of_failure_is_named(plates):
    plate, matrix = plates.design.plate, plates.matrix
    plates.metadata.loc[plate == 0, "Metadata_Count_Cells"] //= 10
    matrix[plate == 1] += 8 * (matrix[plate == 1] - np.median(matrix[plate == 1], axis=0))
    matrix[(plate == 2) & plates.design.positive] = matrix[(plate == 2) & ~plates.design.positive][-8:]
    assert reasons(load(plates)) == {
        "plate_1": "few cells",
        "plate_2": "noisy wells",
        "plate_3": "positive controls not separated",
    }


def test_sparse_wells_are_named(plates):
    plates.metadata.loc[100, "Metadata_Count_Cells"] = 3
    plates = load(plates)
    assert [note.items for note in quality_notes(plates, plate_quality(plates))] == [("plate_2 A05",)]
