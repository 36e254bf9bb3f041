import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pycytominer
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from phenoatlas.profiles.read import read_profiles

PLACE = ["Metadata_Plate", "Metadata_Well"]


@pytest.mark.parametrize(
    ("source", "files"),
    [
        ("cpjump1", "profiles/*/*/*.csv.gz"),
        ("jump_moa/chroma", "profiles/*.csv.gz"),
        ("jump_moa/scope_nikon", "*.csv.gz"),
        ("lipocyte_raw", "profiles/*/*/*.csv"),
        ("single_plates/lincs", "*.csv.gz"),
        ("single_plates/raw_218360", "*_augmented.csv.gz"),
        ("single_cell/jump_BR00121431_csv", "*_main.csv"),
        ("bbbc021", "*.parquet"),
        ("jump_moa/jump_moa_2sources.parquet", "../jump_moa_2sources.parquet"),
        ("jump_moa/jump_moa_3batches.parquet", "../jump_moa_3batches.parquet"),
    ],
)
def test_well_tables_read_as_pandas_reads_them(real, source, files):
    profiles = read_profiles(real / source)
    paths = sorted((real / source).glob(files)) if (real / source).is_dir() else [real / source]
    theirs = pd.concat(pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path) for path in paths)
    assert_allclose(profiles.matrix, theirs[list(profiles.features)].to_numpy(np.float32), rtol=2e-7)
    assert_array_equal(profiles.metadata[PLACE], theirs[PLACE].astype(str))
    dropped = {item for note in profiles.notes if note.kind == "dropped columns" for item in note.items}
    assert {name for name in theirs if not name.startswith("Metadata_")} <= {*profiles.features, *dropped}


@pytest.mark.parametrize(
    ("source", "cells"),
    [
        ("jump_BR00121431_csv/BR00121431-A02-1", 36),
        ("examplehuman_csv", 289),
        ("cytominer_database_sqlite", 2),
        ("cytotable_parquet/BR00117006_shrunken.parquet", 5),
        ("cytotable_parquet/Plate_2_with_image_data_shrunken.parquet", 5),
        ("deepprofiler", 206),
    ],
)
def test_single_cell_output_opens_with_every_cell_counted(real, source, cells):
    assert read_profiles(real / "single_cell" / source).metadata["Metadata_Count_Cells"].sum() == cells


@pytest.mark.parametrize("platemap", ["barcode_platemap.csv", "platemap_NF1_CP.csv"])
def test_nf1_matches_pycytominer_with_either_map(real, platemap):
    folder = real / "single_cell" / "nf1_cellprofiler_sqlite"
    ours = read_profiles(folder / "all_cellprofiler.sqlite", platemap=folder / platemap).to_pandas()
    assert list(ours["Metadata_genotype"]) == ["WT", "Null"] * 4
    with closing(sqlite3.connect(f"{(folder / 'all_cellprofiler.sqlite').as_uri()}?mode=ro", uri=True)) as database:
        for name in ("Cells", "Cytoplasm", "Nuclei"):
            cells = pd.read_sql(f"SELECT * FROM Per_{name} JOIN Per_Image USING (ImageNumber)", database)
            features = list(ours.filter(regex=f"^{name}_"))
            theirs = pycytominer.aggregate(cells, ["Image_Metadata_Well"], features)
            assert len(features) > 300
            assert_allclose(ours[features], theirs[features], rtol=1e-5, atol=1e-7)


def test_cpjump1_gains_time_points_and_mechanisms(real):
    tables = [real / "cpjump1/metadata" / name for name in ("experiment-metadata.tsv", "*additional_annotations.tsv")]
    wells = read_profiles(real / "cpjump1", annotations=tables).metadata
    assert list(wells.groupby("Metadata_Plate")["Metadata_Time"].agg(set)) == [{"48"}] * 4 + [{"24"}] * 3
    assert set(wells["Metadata_Batch"]) == {"2020_11_04_CPJUMP1"}
    assert "microtubule" in wells.loc[wells["Metadata_pert_iname"] == "colchicine", "Metadata_moa_list"].iloc[0]


def test_cpjump1s_own_maps_restore_its_annotations(real):
    annotated = read_profiles(real / "cpjump1")
    bare = annotated.to_pandas()[[*PLACE, annotated.features[0]]]
    restored = read_profiles(bare, platemap=real / "cpjump1" / "metadata").metadata
    for name in ("Metadata_broad_sample", "Metadata_pert_iname", "Metadata_control_type"):
        assert list(restored[name]) == list(annotated.metadata[name])


def test_bbbc021s_image_list_serves_as_a_plate_map(real):
    folder = real / "bbbc021"
    options = {"platemap": folder / "BBBC021_v1_image.csv.gz", "annotations": [folder / "BBBC021_v1_moa.csv"]}
    ours = read_profiles(folder / "ljosa*", **options).metadata.set_index(PLACE)
    theirs = pd.read_parquet(folder / "bbbc021_wells_annotated.parquet").set_index(PLACE).loc[ours.index]
    assert_array_equal(ours[["Metadata_Compound", "Metadata_moa"]], theirs[["Metadata_Compound", "Metadata_MoA"]])
    assert_allclose(ours["Metadata_Concentration"], theirs["Metadata_Concentration"], rtol=1e-6)
