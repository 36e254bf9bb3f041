import numpy as np
import pytest

from phenoatlas import InputError
from phenoatlas.compare.folder import WORK
from phenoatlas.compare.run import compare_methods
from phenoatlas.compare.trials import Bench


@pytest.fixture(scope="module")
def screen(small_screen):
    return small_screen(compounds=20, effect=2, features=12, plates_per_batch=1).profiles


@pytest.fixture
def tried(monkeypatch):
    """The recipes that were really run. A name put in its `stops` interrupts the run there, once."""

    class Tried(list):
        stops = ()

    names, original = Tried(), Bench.try_recipe

    def spy(self, recipe, shuffle=False):
        if recipe.name in names.stops:
            names.stops = ()
            raise KeyboardInterrupt
        names.append("shuffled" if shuffle else recipe.name)
        return original(self, recipe, shuffle)

    monkeypatch.setattr(Bench, "try_recipe", spy)
    return names


def run(screen, out, methods="combat,sphering", **options):
    return compare_methods(screen, out, methods=methods, maps="none", **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_stopped_run_resumes_to_the_same_scores(screen, tmp_path, tried):
    tried.stops = ("sphering",)
    with pytest.raises(KeyboardInterrupt):
        run(screen, tmp_path / "a")
    assert not (tmp_path / "a/scores.csv").exists()
    run(screen, tmp_path / "a")
    assert tried == ["uncorrected", "shuffled", "combat", "sphering"]
    run(screen, tmp_path / "b")
    assert (tmp_path / "a/scores.csv").read_bytes() == (tmp_path / "b/scores.csv").read_bytes()


def test_only_new_methods_and_damaged_results_are_run_again_unless_overwritten(screen, tmp_path, tried):
    run(screen, tmp_path)
    [file] = (tmp_path / WORK).glob("combat.*")
    file.write_bytes(file.read_bytes()[:200])
    tried.clear()
    assert len(run(screen, tmp_path, "combat,sphering,tvn").ranking) == 5
    assert tried == ["combat", "tvn"]
    run(screen, tmp_path, "tvn", overwrite=True)
    assert tried[2:] == ["uncorrected", "shuffled", "tvn"]


def test_results_of_other_code_are_not_reused(screen, tmp_path, tried, monkeypatch):
    run(screen, tmp_path, "combat")
    monkeypatch.setattr("phenoatlas.compare.folder.source_digest", lambda: "after an update")
    run(screen, tmp_path, "combat")
    assert tried == ["uncorrected", "shuffled", "combat"] * 2


def test_results_of_other_input_or_options_are_neither_reused_nor_replaced(screen, tmp_path):
    run(screen, tmp_path)
    kept, matrix, frame = contents(tmp_path), screen.matrix.copy(), screen.to_pandas()
    matrix[-1, -1] = np.nextafter(matrix[-1, -1], 0)
    frame.loc[frame["Metadata_Compound"] == "compound_0001", "Metadata_Compound"] = "compound_0002"
    for other, options in [
        (screen.with_matrix(matrix), {}),
        (frame, {}),
        (screen, {"seed": 1}),
        (screen, {"batch": "Plate"}),
        (screen, {"protocol": "published"}),
    ]:
        with pytest.raises(InputError, match="other input or options"):
            run(other, tmp_path, **options)
    assert contents(tmp_path) == kept
    assert set(run(frame, tmp_path, overwrite=True).scores.query("metric == 'map'")["n_labels"]) == {19}


@pytest.mark.parametrize("name", ["report.html", "scores.csv", "compare.json"])
def test_a_users_file_is_never_replaced(screen, tmp_path, name):
    (tmp_path / name).write_text("[]")
    with pytest.raises(InputError, match="did not write"):
        run(screen, tmp_path, overwrite=True)
    with pytest.raises(InputError, match="not a folder"):
        run(screen, tmp_path / name / "inside")
    assert contents(tmp_path) == {tmp_path / name: b"[]"}


def test_other_files_stay_edited_results_need_overwrite_and_stale_ones_go(screen, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    run(screen, tmp_path, protocol="preprint", draws=2)
    (tmp_path / "scores.csv").write_text("edited")
    with pytest.raises(InputError, match=r"scores\.csv changed"):
        run(screen, tmp_path, protocol="preprint", draws=2)
    run(screen, tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not (tmp_path / "search.csv").exists()
