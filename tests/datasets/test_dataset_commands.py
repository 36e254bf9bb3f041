"""The commands run in this process, where connections are confined to loopback."""

import io
import socket

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import phenoatlas
from phenoatlas import InputError
from phenoatlas.cli import app


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_the_guard_stops_a_connection_to_any_other_address():
    # Another loopback address, so that nothing would leave this machine even if the guard failed.
    with socket.socket() as held, socket.socket() as client:
        try:
            held.bind(("127.0.0.2", 0))
        except OSError:
            pytest.skip("this system has one loopback address")
        with pytest.raises(pytest.fail.Exception, match="tried to reach"):
            client.connect(held.getsockname())


@pytest.mark.parametrize("options", [dict(labs=1, features=6, compounds=20), dict(scenario=4, scale=0.01, seed=3)])
def test_simulate_writes_what_the_library_gives(tmp_path, options):
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    result = run("simulate", "--out", tmp_path / "screen.parquet", "--truth", tmp_path / "truth.csv", *flags)
    screen = phenoatlas.simulate(**options)
    assert f"Wrote {len(screen.profiles):,} simulated wells" in result.stdout
    assert np.array_equal(phenoatlas.load(tmp_path / "screen.parquet").matrix, screen.profiles.matrix)
    assert pd.read_csv(tmp_path / "truth.csv")["active"].equals(screen.truth["active"])


def test_simulate_replaces_nothing_unasked(tmp_path):
    (out := tmp_path / "screen.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        run("simulate", "--out", out)
    with pytest.raises(InputError, match="same file"):
        run("simulate", "--out", out, "--truth", out, "--overwrite")
    with pytest.raises(InputError, match="fixes the design"):
        run("simulate", "--out", out, "--scenario", 1, "--labs", 3, "--overwrite")
    assert out.read_text() == "mine"


def test_fetch_plans_then_downloads_and_correct_reads_the_folder(jump, tmp_path):
    local = ("--endpoint", jump.server.endpoint, "--tables", jump.tables)
    command = ("fetch", *local, "--out", tmp_path / "data", "--source", 2, "--source", 6, "--plate-type", "TARGET2")
    planned = run(*command, "--dry-run")
    assert list(pd.read_csv(io.StringIO(planned.stdout), dtype=str)["Metadata_Plate"]) == ["0002", "0006"]
    assert planned.stderr.startswith("Would fetch 2 plates, 768 wells, 2 files")
    assert not (tmp_path / "data").exists()
    assert run(*command).stdout.startswith("Fetched 2 plates, 768 wells, 2 files")
    assert "(0 bytes of it new)" in run(*command).stdout
    assert "Wrote 768 wells" in run("correct", tmp_path / "data", "--out", tmp_path / "corrected.parquet").stdout
