import numpy as np
import pytest

from phenoatlas import build_atlas, consensus, correct_profiles
from phenoatlas.profiles.groups import unit

NF1 = "single_cell/nf1_cellprofiler_sqlite"


@pytest.mark.parametrize(
    ("source", "options", "wells", "least_hits"),
    [
        ("jump_moa/jump_moa_3batches.parquet", {}, 1535, 55),
        ("jump_moa/jump_moa_2sources.parquet", {}, 1527, 55),
        ("bbbc021/bbbc021_wells_annotated.parquet", {}, 632, 85),
        ("single_plates/lincs", {}, 384, 0),
        ("single_plates/raw_218360/218360_augmented.csv.gz", {}, 60, 2),
        ("lipocyte_raw", {"label": "cell_line"}, 170, 2),
    ],
)
def test_each_screen_builds(real, tmp_path, source, options, wells, least_hits):
    atlas = build_atlas(real / source, tmp_path / "atlas", **options)
    assert len(atlas.profiles) == wells
    assert atlas.hits["active"].sum() >= least_hits


def test_bbbc021s_mechanisms_survive_unlike_with_harmony(real):
    def right(method):
        treatments = consensus(correct_profiles(real / "bbbc021/bbbc021_wells_annotated.parquet", method=method))
        compound, mechanism = (treatments.metadata[f"Metadata_{name}"].to_numpy(str) for name in ("Compound", "MoA"))
        cosines = unit(treatments.matrix) @ unit(treatments.matrix).T
        return np.sum(mechanism[np.where(compound[:, None] != compound, cosines, -2).argmax(1)] == mechanism)

    assert right("auto") >= 92
    assert right("harmony") < 75


def test_single_cells_and_a_plate_map_build(real, tmp_path):
    cells, platemap = real / NF1 / "all_cellprofiler.sqlite", real / NF1 / "platemap_NF1_CP.csv"
    atlas = build_atlas(cells, tmp_path / "atlas", platemap=platemap, label="genotype")
    assert atlas.hits.set_index("Metadata_genotype")["n_wells"].to_dict() == {"WT": 4, "Null": 4}


def test_colchicine_finds_the_other_tubulin_poisons_at_each_time_point(real, tmp_path):
    tables = [real / "cpjump1/metadata" / name for name in ("experiment-metadata.tsv", "*additional_annotations.tsv")]
    atlas = build_atlas(real / "cpjump1", tmp_path / "atlas", annotations=tables, within="Time")
    matches = atlas.query(like="colchicine", top=5)
    assert matches["query"].str[-9:].unique().tolist() == ["(Time 24)", "(Time 48)"]
    for _, found in matches.groupby("Metadata_Time"):
        assert {"CYT-997", "oxibendazole"} <= set(found["Metadata_pert_iname"])
        assert "tubulin" in found["likely_moa_list"].iloc[0]
