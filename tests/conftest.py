import os
from pathlib import Path

import pytest
from hypothesis import settings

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
