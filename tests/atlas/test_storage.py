import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from phenoatlas import Atlas, InputError, build_atlas, write_profiles


@pytest.fixture(scope="module")
def made(small_screen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    write_profiles(small_screen(plates_per_batch=1, compounds=40).profiles, folder / "screen.parquet")
    build_atlas(folder / "screen.parquet", folder / "atlas")
    return folder


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made, tmp_path / "work")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def rebuild(folder):
    return "build", folder / "screen.parquet", "--out", folder / "atlas", "--overwrite"


def test_nothing_is_replaced_unasked(folder):
    before = contents(folder)
    with pytest.raises(InputError, match="already holds an atlas"):
        build_atlas(folder / "screen.parquet", folder / "atlas")
    for other in (folder, folder / "screen.parquet"):
        with pytest.raises(InputError, match="is not an atlas, so it is left alone"):
            build_atlas(folder / "screen.parquet", other, overwrite=True)
    assert contents(folder) == before


def test_overwriting_keeps_the_users_own_files(folder):
    (folder / "atlas/notes.txt").write_text("mine")
    atlas = build_atlas(folder / "screen.parquet", folder / "atlas", method="none", overwrite=True)
    assert atlas.manifest["method"] == "none"
    assert (folder / "atlas/notes.txt").read_text() == "mine"
    assert sorted(os.listdir(folder)) == ["atlas", "screen.parquet"]  # noqa: PTH208


def test_a_full_disk_leaves_the_atlas_whole(folder, command):
    before = contents(folder)
    result = command(*rebuild(folder), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert result.returncode == 1
    assert "cannot be written: File too large" in result.stderr.splitlines()[-1]
    assert contents(folder) == before


def test_ctrl_c_leaves_the_atlas_whole(folder):
    before = contents(folder)
    words = [sys.executable, "-m", "phenoatlas", *rebuild(folder)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (folder / "atlas/.draft").exists():
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        message = process.stderr.read()
    assert process.returncode == 130
    assert message.splitlines()[-1] == "Interrupted. Nothing was left half written."
    assert contents(folder) == before


@pytest.mark.parametrize("part", ["atlas.json", "index/vectors.npy", "index/names.parquet"])
def test_a_damaged_atlas_says_so(folder, part):
    file = folder / "atlas" / part
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match="is damaged"):
        Atlas(folder / "atlas").query(like="compound_0001")


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "atlas/atlas.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format 99, from a newer phenoatlas"):
        Atlas(folder / "atlas")
