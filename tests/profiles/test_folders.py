from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from phenoatlas.errors import InputError
from phenoatlas.profiles.read import read_profiles


def values(*frames):
    return pd.concat(frames).filter(regex="^(?!Metadata_)").to_numpy(np.float32)


def column(profiles, name):
    """A metadata column's value on each plate of six wells."""
    return list(profiles.metadata[f"Metadata_{name}"][::6])


def names(paths):
    return sorted(Path(path).name for path in paths)


@pytest.mark.parametrize("source", ["", "profiles", "profiles/b1", "profiles/*/*/*.csv.gz"])
def test_one_level_of_a_recipe_folder_is_used_and_named(plate, save, tmp_path, noted, source):
    levels = ["", "_augmented", "_normalized", "_normalized_feature_select_negcon_batch"]
    for number, name in enumerate(["P2", "P1"]):
        for seed, level in enumerate(levels):
            save(f"profiles/b1/{name}/{name}{level}.csv.gz", plate(name, 10 * number + seed))
        save(f"backend/b1/{name}/{name}.csv", plate(name, 99))
    profiles = read_profiles(tmp_path / source)
    assert_array_equal(profiles.matrix, values(plate(seed=11), plate(seed=1)))
    assert column(profiles, "Batch") == ["b1", "b1"]
    assert names(profiles.files) == ["P1_augmented.csv.gz", "P2_augmented.csv.gz"]
    assert noted(profiles, "Processing level: augmented") == []
    assert len(noted(profiles, "skipped files")) == (6 if source else 8)


def test_the_level_that_most_plates_have_wins_and_plates_without_it_are_named(plate, save, tmp_path, noted):
    for seed, name in enumerate(["P1_normalized", "P2_normalized", "P3_normalized", "P1", "P4"]):
        save(f"{name}.csv", plate(name[:2], seed))
    for name in ["compounds.csv", "wells.csv", "notes.txt"]:
        save(name, "id,remark\nx,y\n")
    profiles = read_profiles(tmp_path)
    assert_array_equal(profiles.matrix, values(*(plate(seed=seed) for seed in range(3))))
    assert noted(profiles, "Left out") == ["P4"]


def test_a_flat_folder_names_plates_by_file_and_skips_what_is_not_profiles(plate, save, tmp_path, noted):
    for seed, name in enumerate(["0012.csv", "0013_augmented.csv", "0014/profiles.parquet"]):
        save(name, plate(seed=seed).drop(columns="Metadata_Plate"))
    save("hits.csv", "Metadata_Compound,p_value\nx,0.1\n")
    save("picture.png", "")
    save("atlas/atlas.json", "{}")
    save("atlas/profiles.parquet/part-0.parquet", plate("0012", 7))
    profiles = read_profiles(tmp_path)
    assert column(profiles, "Plate") == ["0012", "0013", "0014"]
    assert "Metadata_Batch" not in profiles.metadata
    assert names(noted(profiles, "skipped files")) == ["atlas", "hits.csv", "picture.png"]


def test_a_damaged_plate_in_a_folder_is_not_passed_over(plate, save, tmp_path):
    save("P1.csv", plate())
    save("P2.csv.gz", "cut short")
    with pytest.raises(InputError, match=r"P2\.csv\.gz"):
        read_profiles(tmp_path)


@pytest.mark.parametrize("source", ["atlas", "atlas/profiles.parquet"])
def test_an_atlas_gives_its_parts_alone(plate, save, tmp_path, source):
    save("atlas/atlas.json", "{}")
    save("atlas/hits.parquet", plate("P9"))
    for seed in (1, 0):
        save(f"atlas/profiles.parquet/part-{seed}.parquet", plate(seed=seed).drop(columns="Metadata_Plate"))
    profiles = read_profiles(tmp_path / source)
    assert_array_equal(profiles.matrix, values(plate(seed=0), plate(seed=1)))
    assert list(profiles.metadata) == ["Metadata_Well"]


def test_a_partitioned_dataset_gets_its_columns_back(plate, tmp_path):
    pd.concat([plate("001"), plate("002", 1)]).to_parquet(tmp_path / "a.parquet", partition_cols=["Metadata_Plate"])
    assert column(read_profiles(tmp_path / "a.parquet"), "Plate") == ["001", "002"]


@pytest.mark.parametrize(
    ("layout", "metadata", "holder"),
    [
        ("profiles/{}/P1/P1.csv", {}, "Batch"),
        ("profiles/{}/P1.csv", {}, "Batch"),
        ("{}/P1.csv", {}, "Batch"),
        ("profiles/{}/P1/P1.csv", {"Batch": "1"}, "Batch_Folder"),
    ],
)
def test_a_barcode_reused_in_another_batch_is_another_plate(plate, save, tmp_path, layout, metadata, holder):
    for seed, batch in enumerate(["may", "june"]):
        save(layout.format(batch), plate("P1", seed, **metadata))
    assert column(read_profiles(tmp_path), holder) == ["june", "may"]


def test_a_barcode_reused_in_another_lab_is_another_plate(plate, save, tmp_path):
    for seed, lab in enumerate("ab"):
        save(f"{lab}.csv", plate("P1", seed, Source=lab))
    profiles = read_profiles(tmp_path)
    assert (column(profiles, "Source"), profiles.notes) == (["a", "b"], ())


def test_a_well_loaded_twice_is_never_silently_doubled(plate, save, tmp_path, noted):
    first = save("a.csv", plate(Batch="b1"))
    assert len(read_profiles([first, tmp_path, first])) == 6
    copied = read_profiles([first, save("backup/b.parquet", plate()[:2])])
    assert_array_equal(copied.matrix, values(plate()))
    assert noted(copied, "dropped rows") == ["P1 A01", "P1 A02"]
    with pytest.raises(InputError, match=r"a\.csv and .*c\.csv give different values .*P1 A01"):
        read_profiles([first, save("c.csv", plate(seed=1))])
    timed = read_profiles([plate(Time="24"), plate(seed=1, Time="48")])
    assert (len(timed), len(noted(timed, "they differ in Time"))) == (12, 6)
    assert len(noted(read_profiles(pd.concat([plate(), plate(seed=1)])), "no column tells them apart")) == 6
