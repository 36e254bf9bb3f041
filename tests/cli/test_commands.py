import io
import subprocess
import sys

import pandas as pd
import pytest

from phenoatlas import Atlas, write_profiles


@pytest.fixture(scope="module")
def folder(small_screen, tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("commands")
    write_profiles(small_screen(effect=2).profiles, folder / "screen.csv")
    (folder / "words.csv").write_text("Metadata_Plate,Metadata_Well\nP,A01\n")
    (folder / "broken.parquet").write_text("PAR1 and no more")
    result = command("build", "screen.csv", "--out", "atlas", cwd=folder)
    assert "label: Compound; control: Compound = DMSO; batch: Source" in result.stderr
    assert result.stdout.endswith("Report: atlas/report.html\n")
    return folder


def test_help_loads_nothing_heavy():
    check = "import sys, phenoatlas.cli; sys.exit(str({'numpy', 'pandas', 'torch'} & set(sys.modules) or ''))"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stderr.strip() == ""


def test_the_demo_runs_the_main_job(command, tmp_path):
    result = command("demo", cwd=tmp_path)
    assert "planted actives" in result.stdout
    assert Atlas(tmp_path / "phenoatlas-demo").hits["active"].sum() > 50


def test_correct_then_hits_gives_builds_hits(folder, command):
    command("correct", "screen.csv", "--out", "corrected.parquet", cwd=folder, check=True)
    command("hits", "corrected.parquet", "--out", "hits.csv", cwd=folder, check=True)
    hits = pd.read_csv(folder / "hits.csv")
    columns = ["Metadata_Compound", "n_wells", "mean_average_precision", "effect_size", "p_value", "q_value", "active"]
    pd.testing.assert_frame_equal(hits[columns], Atlas(folder / "atlas").hits[columns], check_dtype=False, rtol=1e-4)


def test_a_query_prints_csv_to_a_pipe_or_writes_a_file(folder, command):
    query = ("query", "atlas", "--like", "compound_0001", "--top", 3)
    piped = pd.read_csv(io.StringIO(command(*query, cwd=folder).stdout))
    command(*query, "--out", "matches.csv", cwd=folder, check=True)
    assert piped.columns[:4].tolist() == ["query", "rank", "match", "similarity"]
    assert piped["match"].tolist() == pd.read_csv(folder / "matches.csv")["match"].tolist()
    assert piped["rank"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build absent.csv --out atlas --overwrite", "absent.csv: no such file"),
        ("build words.csv --out atlas --overwrite", "words.csv: it has no features"),
        ("build broken.parquet --out atlas --overwrite", "broken.parquet: it cannot be read"),
        ("build screen.csv --out atlas --overwrite --batch site", "--batch: no column is named 'site'"),
        ("correct screen.csv --out new.csv --method magic", "Unknown method 'magic'"),
        ("correct screen.csv --out screen.csv", "screen.csv already exists"),
        ("hits screen.csv --out hits.doc", "the format goes by the extension"),
        ("query atlas --like compund_0001", "Did you mean: compound_0001"),
        ("query screen.csv --like x", "is not an atlas"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(folder, command, words, message):
    result = command(*words.split(), cwd=folder)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    assert message in result.stderr.splitlines()[-1]
    assert len(Atlas(folder / "atlas").hits) == 80
