"""Hits through the whole default recipe. benchmarks/calibration.py does the same at a larger size."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from phenoatlas import correct_profiles, find_hits, load
from phenoatlas.atlas.parts import appended
from phenoatlas.atlas.plan import plan

DESIGNS = {
    "two replicates": dict(compounds=160),
    "one plate map": dict(labs=3, plates_per_batch=1, layout="fixed"),
    "controls at the edge": dict(layout="fixed", control_layout="edge"),
    "few controls, two plate maps": dict(labs=3, controls=4, compounds=184),
    "few compounds, mostly controls": dict(labs=1, plates_per_batch=6, compounds=24, controls=72, features=100),
    "no controls": dict(controls=0, compounds=96),
    "single wells": dict(compounds=320),
    "more features than wells": dict(labs=3, plates_per_batch=1, features=400),
    "nothing shared": dict(shared_compounds=False, compounds=160),
}


def assert_honest(tables):
    p_values = pd.concat(tables)["p_value"]
    for level in (0.05, 0.01):
        assert (p_values <= level).sum() <= binom.ppf(0.999, len(p_values), level)
    assert sum(table["active"].any() for table in tables) <= len(tables) / 10


@pytest.mark.parametrize("design", DESIGNS)
def test_noise_gives_honest_p_values_and_almost_no_discoveries(small_screen, design):
    screens = (small_screen(**{"features": 40} | DESIGNS[design], active_share=0, seed=seed) for seed in range(20))
    assert_honest([find_hits(correct_profiles(screen.profiles)) for screen in screens])


def test_noise_stays_honest_when_a_lab_is_mapped_in(small_screen):
    tables = []
    for seed in range(40):
        raw = small_screen(layout="fixed", active_share=0, seed=seed).profiles
        old, new = raw.take(np.arange(192)), raw.take(np.arange(192, 384))
        recipe = plan(old)
        tables.append(find_hits(appended(recipe.fit_transform(old), recipe.transform(new))))
    assert_honest(tables)


def test_dmso_positions_under_made_up_names_are_not_called(real):
    frame = load(real / "cpjump1").to_pandas()
    positions = frame["Metadata_Well"][frame["Metadata_control_type"] == "negcon"].unique()
    made_up = frame["Metadata_Well"].isin(np.sort(positions)[::2])
    frame.loc[made_up, "Metadata_broad_sample"] = "made up " + frame["Metadata_Well"][made_up]
    frame.loc[made_up, "Metadata_control_type"] = None
    hits = find_hits(correct_profiles(frame))
    called = hits.groupby(hits["Metadata_broad_sample"].str.startswith("made up"))["active"].agg(["sum", "size"])
    assert called.loc[True].tolist() == [0, 32]
    assert called.loc[False, "sum"] >= 100
