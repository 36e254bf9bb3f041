from dataclasses import replace

import numpy as np
import pytest
from pycytominer import feature_select
from pycytominer.cyto_utils import get_blocklist_features

from phenoatlas import InputError, load
from phenoatlas.prepare import select
from phenoatlas.prepare.normalize import Normalize

RULES = [
    (select.DropMissing(), "drop_na_columns", {}),
    (select.DropLowVariance(), "variance_threshold", {}),
    (select.DropRepetitive(), "frequency_threshold", {}),
    (select.DropCorrelated(), "correlation_threshold", {}),
    (select.DropCorrelated(threshold=0.5), "correlation_threshold", {"corr_threshold": 0.5}),
    (select.DropBlocklisted(), "blocklist", {}),
    (select.DropOutlierFeatures(), "drop_outliers", {}),
    (
        select.DropNoisy(cutoff=1.0),
        "noise_removal",
        {"noise_removal_stdev_cutoff": 1.0, "noise_removal_perturb_groups": "Metadata_Compound"},
    ),
]


def kept_by_pycytominer(profiles, operation, **options):
    kept = feature_select(profiles.to_pandas(), list(profiles.features), operation=operation, **options)
    return tuple(name for name in kept if name in profiles.features)


@pytest.fixture(scope="module")
def flawed(small_screen):
    wells = Normalize().fit_transform(small_screen().profiles)
    matrix = wells.matrix
    matrix[:, 10], matrix[:, 11] = 3, 1e-4 * matrix[:, 11]
    matrix[5:, 12], matrix[:, 13] = 0, matrix[:, 13] > 0
    matrix[::10, 14], matrix[::50, 15], matrix[7, 16] = np.nan, np.nan, -900
    matrix[:, 17] = -matrix[:, 18]
    return replace(wells, features=("Nuclei_Granularity_15_DNA", *wells.features[1:]))


@pytest.mark.parametrize(("rule", "operation", "options"), RULES)
def test_each_rule_matches_pycytominer_and_records_what_it_drops(flawed, rule, operation, options):
    result = rule.fit_transform(flawed)
    assert result.features == kept_by_pycytominer(flawed, operation, **options)
    assert set(result.notes[-1].items) == set(flawed.features) - set(result.features) != set()


def test_the_rules_in_turn_match_pycytominer_on_a_real_screen(real):
    wells = ours = load(real / "bbbc021/bbbc021_wells_annotated.parquet")
    for rule, _, _ in RULES[:4]:
        ours = rule.fit_transform(ours)
    theirs = kept_by_pycytominer(wells, [operation for _, operation, _ in RULES[:4]])
    # Of two exact copies either may be kept, so the values are compared rather than the names.
    np.testing.assert_array_equal(ours.matrix, wells.select(theirs).matrix)
    assert len(theirs) < len(wells.features) / 2


def test_the_blocklist_is_pycytominers(table):
    stains = ("AGP", "DNA", "ER", "Mito", "RNA")
    names = [f"Nuclei_Granularity_{size}_{stain}" for size in range(1, 17) for stain in stains]
    pairs = [f"{one}_{other}" for one in stains for other in stains if one != other]
    names += [
        f"{part}_Correlation_{kind}_{pair}"
        for part in ("Cells", "Nuclei")
        for kind in ("K", "Manders", "RWC")
        for pair in pairs
    ]
    wells = replace(table(np.ones((2, len(names)))), features=tuple(names))
    dropped = select.DropBlocklisted().fit_transform(wells).notes[-1].items
    assert sorted(dropped) == sorted(get_blocklist_features(population_df=wells.to_pandas()))
    assert len(dropped) == 55


def test_features_that_only_a_treatment_moves_together_are_both_kept(table):
    matrix = np.random.default_rng(0).normal(size=(200, 2))
    matrix[100:] += 30
    wells = table(matrix, Compound=np.repeat(["DMSO", "taxol"], 100))
    assert len(select.DropCorrelated().fit_transform(wells).features) == 1
    assert len(select.DropCorrelated(in_controls=True).fit_transform(wells).features) == 2


def test_dropping_every_feature_is_an_error(table):
    with pytest.raises(InputError, match="No feature is left: all 3 are constant"):
        select.DropLowVariance().fit(table(np.ones((9, 3))))
