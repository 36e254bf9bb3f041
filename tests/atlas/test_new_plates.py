import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phenoatlas import Atlas, InputError, add_plates, build_atlas, correct_profiles, load
from phenoatlas.atlas.parts import appended

COMPOUND, PLATE = "Metadata_Compound", "Metadata_Plate"


@pytest.fixture(scope="module")
def screen(small_screen):
    return small_screen(labs=3, active_share=0.7, effect=0.9, features=80)


@pytest.fixture(scope="module")
def built(screen, tmp_path_factory):
    return build_atlas(screen.profiles.take(np.arange(384)), tmp_path_factory.mktemp("built") / "atlas")


@pytest.fixture
def atlas(built, tmp_path):
    return Atlas(shutil.copytree(built.path, tmp_path / "atlas"))


@pytest.fixture
def new(screen):
    """The third lab's two plates."""
    return screen.profiles.to_pandas()[384:].reset_index(drop=True)


def features(frame):
    return list(frame.filter(like="Simulated"))


@pytest.mark.parametrize("method", ["auto", "harmony", "combat"])
def test_a_new_lab_maps_in_about_as_well_as_if_built_with_the_rest(screen, new, retrieval, tmp_path, built, method):
    atlas = (
        built if method == "auto" else build_atlas(screen.profiles.take(np.arange(384)), tmp_path / "a", method=method)
    )
    mapped, rows = atlas.map(new), slice(384, None)
    assert mapped.alignment["alignment"].tolist() == ["good", "good"]
    together = retrieval(correct_profiles(screen.profiles, method=method), rows)
    assert retrieval(appended(atlas.profiles, mapped.profiles), rows) > 0.93 * together


def test_unknown_compounds_find_their_like_from_the_controls_alone(built, new, screen):
    blinded = new.assign(**{COMPOUND: new[COMPOUND].str.replace("compound", "blinded")}).drop(columns="Metadata_MoA")
    assert set(built.map(blinded).alignment["alignment"]) == {"unchecked"}
    best = built.query(blinded, top=1)
    strong = (screen.truth["strength"] > 0.8).to_numpy()
    assert (best["query"].str[-4:] == best["match"].str[-4:])[strong].mean() > 0.9
    assert (best["likely_MoA"] == screen.truth["mechanism"])[strong].mean() > 0.9


def test_features_align_by_name_and_roles_by_meaning(built, new):
    other = new[new.columns[::-1]].assign(extra=1.0).rename(columns={COMPOUND: "treatment"}).replace("DMSO", "vehicle")
    other["treatment"] = other["treatment"].str.upper()
    np.testing.assert_allclose(built.map(other).profiles.matrix, built.map(new).profiles.matrix, atol=1e-4)


def test_a_few_missing_features_are_named(built, new):
    mapped = built.map(new.drop(columns=built.index.features[:3]))
    assert mapped.profiles.notes[0].items == tuple(built.index.features[:3])
    assert set(mapped.alignment["alignment"]) == {"good"}


def test_another_labs_barcodes_and_units_are_not_taken_for_the_atlases(built, new):
    other = new.replace({"plate_5": "plate_1", "plate_6": "plate_2"})
    other[features(new)] = 50 * new[features(new)] + 7
    cosines = np.corrcoef(built.map(other).profiles.matrix.ravel(), built.map(new).profiles.matrix.ravel())
    assert cosines[0, 1] > 0.98


def test_one_well_of_a_plate_in_the_atlas_finds_its_compound(built, screen):
    strongest = screen.truth[COMPOUND][screen.truth["strength"].idxmax()]
    well = screen.profiles.to_pandas().query(f"{COMPOUND} == @strongest")[:1]
    assert built.query(well, top=1)["match"].tolist() == [strongest]


def shuffled(frame, columns, axis):
    return frame.assign(
        **dict(zip(columns, np.random.default_rng(0).permutation(frame[columns].to_numpy(), axis).T, strict=True))
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda new: shuffled(new, features(new), 0), "hardly resemble themselves"),
        (lambda new: shuffled(new, features(new), 1), "do not vary together"),
        (lambda new: new.drop(columns=features(new)[10:]), "it lacks 6. of the 7. features"),
        (lambda new: new[new[COMPOUND] != "DMSO"][:30], "needs 3 negative controls"),
        (lambda new: new[new[COMPOUND] != "DMSO"].replace("compound", "other", regex=True), "no negative controls"),
        (
            lambda new: new.assign(Metadata_Source="lab_1", Metadata_Batch="batch_1", **new[features(new)] / 500),
            "scatter",
        ),
    ],
    ids=[
        "wrong plate map",
        "another pipeline",
        "other features",
        "a part plate without controls",
        "nothing to align by",
        "a known batch in other units",
    ],
)
def test_data_that_cannot_be_aligned_is_refused(atlas, new, spoil, message):
    with pytest.raises(InputError, match=f"cannot be aligned.*{message}"):
        add_plates(atlas, spoil(new))
    assert Atlas(atlas.path).manifest == atlas.manifest


def test_a_method_that_cannot_take_new_data_says_so(screen, new, tmp_path):
    with pytest.raises(InputError, match="corrected by mnn, which cannot take new data"):
        build_atlas(screen.profiles.take(np.arange(384)), tmp_path / "atlas", method="mnn").query(new)


def test_adding_moves_nothing_and_refreshes_the_rest(atlas, new, tmp_path):
    frozen = [atlas.path / "profiles.parquet/part-00000.parquet", *(atlas.path / "state").iterdir()]
    before, stored = [file.read_bytes() for file in frozen], atlas.profiles.matrix
    new = new.replace("compound_0001", "newcomer").drop(columns="Metadata_Microscope").assign(Metadata_Operator="x")
    grown = add_plates(atlas, new)
    assert [file.read_bytes() for file in frozen] == before
    np.testing.assert_array_equal(grown.profiles.matrix[:384], stored)
    assert len(pd.read_parquet(grown.path / "profiles.parquet")) == len(load(grown.path)) == 576
    assert grown.hits.set_index(COMPOUND)["n_wells"][["compound_0002", "newcomer"]].tolist() == [6, 2]
    assert grown.plates["alignment"].fillna("").tolist() == [""] * 4 + ["good"] * 2
    assert len(grown.query(like="newcomer")) == 10
    assert "plate_6" in grown.report.read_text()
    with pytest.raises(InputError, match="has changed since it was opened"):
        atlas.query(like="compound_0002")

    # The same plates again, under other names and through a text file; then other values under the same name.
    new.replace({"plate_5": "copy"}).to_csv(tmp_path / "again.csv", index=False, float_format="%.2f")
    assert add_plates(grown, tmp_path / "again.csv").manifest == grown.manifest
    with pytest.raises(InputError, match="already has a plate named plate_5, plate_6, with other values"):
        add_plates(grown, new.assign(**new[features(new)] * 1.1))
    with pytest.raises(InputError, match="plate_5 has the values of plate_5 under other labels"):
        add_plates(grown, new.replace("compound_0002", "corrected"))


def test_a_follow_up_plate_as_people_send_it(screen, new, tmp_path):
    """Common names, other doses, a barcode in use, a revised mechanism, few cells, and a copy of itself."""
    old = screen.profiles.to_pandas()[:384].assign(Metadata_Dose=10)
    atlas = build_atlas(old.assign(Metadata_pert_iname=old[COMPOUND].str.replace("compound_", "drug ")), tmp_path / "a")
    revised = screen.truth[COMPOUND][screen.truth["active"]].iloc[-1]
    plate = new[:96].assign(Metadata_Plate="plate_1", Metadata_Count_Cells=50.5)
    plate.loc[plate[COMPOUND] == revised, "Metadata_MoA"] = "revised"
    plate["Concentration"] = np.where(plate[COMPOUND] == "compound_0001", 0.3, 10)
    plate["treatment"] = plate.pop(COMPOUND).str.replace("compound_", "Drug ")
    grown = add_plates(atlas, [plate, plate.assign(Metadata_Plate="twin")])
    hits = grown.hits.set_index(COMPOUND)
    assert hits["n_wells"].value_counts().to_dict() == {5: 79, 4: 1, 1: 1}
    assert hits["n_wells"]["compound_0001 @ 0.3"] == 1
    assert hits["Metadata_MoA"][revised] == screen.truth.set_index(COMPOUND)["mechanism"][revised]
    assert "Replicates differ in MoA" in str(grown.manifest["caveats"])
    assert grown.plates.set_index("plate")["reason"].fillna("")[["lab_1 / plate_1", "lab_3 / plate_1"]].tolist() == [
        "",
        "few cells",
    ]


def test_a_dose_series_is_not_pooled(built, new):
    queries = built.query(new.assign(Metadata_Dose=np.repeat([0.1, 1], 96)), top=1)["query"]
    assert queries[:2].tolist() == ["compound_0001 @ 0.1", "compound_0001 @ 1"]


def test_a_plate_of_only_the_weakest_compounds_is_not_stretched(built, new):
    weakest = built.hits.nsmallest(32, "effect_size")[COMPOUND]
    part, whole = (
        built.map(frame).alignment["control_noise"] for frame in (new[new[COMPOUND].isin([*weakest, "DMSO"])], new)
    )
    assert part.mean() < 1.15 * whole.mean()


def test_a_forgotten_plate_map_stores_nothing(atlas, new):
    with pytest.raises(InputError, match="have no labels"):
        add_plates(atlas, new[[PLATE, "Metadata_Well", *features(new)]])


def test_two_writers_both_land(atlas, new, tmp_path):
    writers = []
    for name, plate in new.groupby(PLATE):
        plate.to_parquet(file := tmp_path / f"{name}.parquet")
        writers.append(subprocess.Popen([sys.executable, "-m", "phenoatlas", "add", atlas.path, file]))
    assert [writer.wait() for writer in writers] == [0, 0]
    grown = Atlas(atlas.path)
    assert grown.profiles.metadata[PLATE].value_counts().tolist() == [96] * 6
    assert grown.hits["n_wells"].sum() == 6 * 80


def test_a_writer_killed_after_its_commit_is_finished_by_the_next_reader(atlas, new, monkeypatch):
    moves, replace = count(), Path.replace

    def dying(self, target):
        if ".committed" in self.parts and next(moves) > 3:
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying)
        add_plates(atlas, new)
    assert (atlas.path / ".committed").exists()
    grown = Atlas(atlas.path)
    assert (len(grown.profiles), grown.hits["n_wells"].sum(), grown.index.table["n_wells"].sum()) == (576, 480, 480)


def test_new_wells_stay_inside_their_context(screen, new, tmp_path):
    old = screen.profiles.to_pandas()[:384]
    other = old.assign(**{PLATE: old[PLATE] + "b"}, **old[features(old)] * -1)
    atlas = build_atlas([old.assign(line="a"), other.assign(line="b")], tmp_path / "atlas", within="line")
    assert set(atlas.query(new.assign(line="a"))["Metadata_line"]) == {"a"}
    for frame, message in ((new, "keeps contexts apart by line"), (new.assign(line="c"), "has no line 'c', only a, b")):
        with pytest.raises(InputError, match=message):
            atlas.query(frame)
