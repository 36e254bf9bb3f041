import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import phenoatlas
from phenoatlas.datasets.jump import select_jump
from phenoatlas.datasets.scenarios import SCENARIOS
from phenoatlas.datasets.standin import StandIn

# Plates and batches in JUMP's plate table, without source_3's dropped batches.
COUNTS = {1: (21, 13), 2: (37, 29), 3: (689, 44), 4: (66, 46), 5: (1029, 61)}
SOURCES = {1: [6], 2: [2, 6, 10], 3: [2, 6, 10], 4: [2, 3, 6, 8, 10], 5: [2, 3, 6, 8, 10]}


def census(plates):
    groups = plates.groupby(["Metadata_Source", "Metadata_PlateType"])
    return groups.agg({"Metadata_Plate": "nunique", "Metadata_Batch": "nunique"})


@pytest.mark.parametrize("number", SCENARIOS)
def test_the_selection_from_the_real_tables(real, number):
    plates = select_jump(real / "jump_metadata", number, {})
    reasons = np.array([plate.dropped[0][-1] if plate.wells is None else "" for plate in plates])
    table = pd.DataFrame([plate.columns for plate in plates])
    listed = table[~np.char.startswith(reasons, "the paper keeps only")]
    assert (len(listed), listed["Metadata_Batch"].nunique()) == COUNTS[number]
    stand_in = StandIn(scenario=number, scale=1).plates
    pd.testing.assert_frame_equal(census(listed), census(stand_in))
    scopes = ["Metadata_Source", "Metadata_Microscope"]
    assert set(map(tuple, table[scopes].to_numpy())) == set(map(tuple, stand_in[scopes].to_numpy()))

    kept = table[reasons == ""]
    wells = pd.concat([plate.wells for plate in plates if plate.wells is not None])
    assert not wells["Metadata_JCP2022"].str.contains("999999|UNKNOWN|900001").any()
    assert wells.groupby("Metadata_pert_type")["Metadata_JCP2022"].nunique()[["negcon", "poscon"]].tolist() == [1, 8]
    if number in (3, 5):
        # Without the three plates that have no DMSO, the batches are as many as the paper's, and the compounds nearly.
        assert (len(listed) - len(kept), kept["Metadata_Batch"].nunique()) == (3, {3: 43, 5: 60}[number])
        assert wells["Metadata_JCP2022"].nunique() == pytest.approx(SCENARIOS[number].compounds, rel=0.005)


def test_genetic_plates_get_their_genes_and_controls(real):
    (plate,) = select_jump(real / "jump_metadata", None, {"Metadata_Plate": ["BR00117035"]})
    controls = plate.wells[plate.wells["Metadata_pert_type"] == "negcon"]
    assert set(controls["Metadata_Name"]) == {"BFP", "HcRed", "LUCIFERASE", "LacZ"}
    assert plate.wells["Metadata_Symbol"].notna().all()


@pytest.mark.parametrize("number", SCENARIOS)
def test_the_full_size_design(number):
    design = StandIn(scenario=number, scale=1)
    layout = design.layout(np.random.default_rng(0))
    assert (len(layout.batch), len(layout.lab), design.features) == (*COUNTS[number], 4762)
    assert layout.microscopes == (3 if number > 3 else 1)
    replicates = np.bincount(layout.compound[layout.compound >= 0])
    assert replicates.all()
    assert len(replicates) == pytest.approx(SCENARIOS[number].compounds, rel=0.005)
    if number == 1:
        assert np.median(replicates) == 21
    if number == 3:
        # The paper: about 77,000 compounds with three replicates or fewer, and 2,500 of each positive control.
        assert (replicates <= 3).sum() == pytest.approx(77_000, rel=0.1)
        assert replicates[:8] == pytest.approx(2500, rel=0.1)


@given(st.sampled_from(list(SCENARIOS)), st.floats(1e-9, 0.2))
def test_every_scale_keeps_the_design(number, scale):
    design = StandIn(scenario=number, scale=scale)
    plates, layout = design.plates, design.layout(np.random.default_rng(0))
    assert list(plates["Metadata_Source"].unique()) == [f"source_{source}" for source in SOURCES[number]]
    assert plates.groupby("Metadata_Batch")["Metadata_Source"].nunique().max() == 1
    is_target2 = (plates["Metadata_PlateType"] == "TARGET2").to_numpy()
    target2, production = layout.compound[is_target2], layout.compound[~is_target2].reshape(-1, 16, 24)
    assert len(target2) >= 5
    assert (target2 == target2[0]).all()
    assert ((target2[0] < 0).sum(), len(set(target2[0]) - {-1})) == (64, 306)
    assert bool(len(production)) == (number in (3, 5))
    assert (production[:, :, [1, 22]] == -1).all()
    assert all(list(np.bincount(plate[:, [0, 23]].ravel())) == [4] * 8 for plate in production)
    source = plates["Metadata_Source"].to_numpy()[~is_target2]
    for name in set(source):
        library = production[source == name, :, 2:22].ravel()
        assert len(set(library)) == len(library)
        assert library.min() >= 306


@pytest.mark.parametrize("number", SCENARIOS)
def test_a_written_stand_in_is_recognised(number, tmp_path):
    screen = phenoatlas.simulate(scenario=number, scale=0.001, features=8)
    phenoatlas.write_profiles(screen.profiles, tmp_path / "screen.parquet")
    read = phenoatlas.load(tmp_path / "screen.parquet")
    assert read.roles == screen.profiles.roles
    assert read.roles.batch == ("Metadata_Batch" if number == 1 else "Metadata_Source")
    labels = read.metadata["Metadata_JCP2022"]
    assert set(labels[read.design.control]) == {"JCP2022_033924"}
    assert screen.truth.set_index("Metadata_JCP2022")["active"][labels[read.design.positive].unique()].sum() == 8


def test_correction_recovers_a_stand_ins_actives():
    screen = phenoatlas.simulate(scenario=2, scale=0.01)
    hits = phenoatlas.find_hits(phenoatlas.correct_profiles(screen.profiles)).set_index("Metadata_JCP2022")
    truth = screen.truth.set_index("Metadata_JCP2022").loc[hits.index]
    assert hits["active"][truth["strength"] > 1].mean() > 0.9
    assert truth["active"][hits["active"]].mean() > 0.8


def test_a_stand_in_holds_little_besides_its_matrix(monkeypatch):
    monkeypatch.setattr("phenoatlas.profiles.blocks.cores", lambda: 1)
    tracemalloc.start()
    try:
        matrix = phenoatlas.simulate(scenario=3, scale=0.05, features=600).profiles.matrix
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.4 * matrix.nbytes
