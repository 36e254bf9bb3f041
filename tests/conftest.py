import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import phenoatlas

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of real public profiles."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("PHENOATLAS_TEST_DATA", default)) / "profiles"
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set PHENOATLAS_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def small_screen():
    """Simulates two labs of two 96-well plates, or whatever the options make of that."""
    usual = dict(labs=2, batches_per_lab=1, wells=96, controls=16, compounds=80, features=60)
    return lambda **options: phenoatlas.simulate(**(usual | options))


@pytest.fixture(scope="session")
def table():
    """Makes profiles from a matrix and metadata columns, named without their prefix."""

    def make(matrix, options=None, **columns):
        metadata = pd.DataFrame({f"Metadata_{name}": values for name, values in columns.items()}, range(len(matrix)))
        features = pd.DataFrame(np.asarray(matrix, np.float32)).add_prefix("feature_")
        return phenoatlas.load(pd.concat([metadata, features], axis=1), **(options or {}))

    return make


@pytest.fixture(scope="session")
def retrieval():
    """Mean average precision of replicates from another lab, among other labs' wells, for these rows as queries."""

    def score(wells, rows=slice(None)):
        positives = phenoatlas.Pairs(same="Compound", different="Source")
        found = phenoatlas.average_precision(
            wells, positives=positives, negatives=phenoatlas.Pairs(different=["Compound", "Source"])
        )
        return found["average_precision"].mask(wells.design.control)[rows].mean()

    return score


@pytest.fixture(scope="session")
def command():
    """Runs the command line in a process of its own."""

    def run(*arguments, **options):
        words = [sys.executable, "-m", "phenoatlas", *map(str, arguments)]
        return subprocess.run(words, capture_output=True, text=True, **options)

    return run


@pytest.fixture
def open_page():
    """Opens an HTML file in Chromium, and fails the test on any script error or network request."""
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("Chromium is not on PATH")
    problems = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page(offline=True)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        yield lambda file: page.goto(Path(file).resolve().as_uri()) and page
    assert not problems
