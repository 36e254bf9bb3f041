"""The contract of every named method, with its usual settings and with the preprint's."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from phenoatlas.atlas.recipe import Recipe
from phenoatlas.correct.registry import METHODS
from phenoatlas.errors import InputError
from phenoatlas.profiles.design import Roles, Selector
from phenoatlas.profiles.table import Profiles

# The contract holds however briefly a network is trained.
BRIEF = {"desc": dict(steps=5, tolerance=1), "scvi": dict(epochs=3)}
ROLES = Roles(batch="Metadata_Batch", control=Selector("Metadata_Compound", ("DMSO",)))
VARIANTS = [*METHODS, *(f"{name} preprint" for name, method in METHODS.items() if method.preprint)]


def method_of(variant):
    return METHODS[variant.split()[0]]


def make(variant, seed=0):
    method = method_of(variant)
    step = (method.preprint if variant.endswith("preprint") else method.make)(seed)
    return replace(step, **BRIEF.get(step.name, {}))


def screen(*sizes, features=12, seed=0):
    """Controls and three treatments in every batch, in no order."""
    rng, batch = np.random.default_rng(seed), np.arange(len(sizes)).repeat(sizes)
    kind = np.arange(len(batch)) % 4
    matrix = rng.normal(size=(len(batch), features)) + 2 * rng.normal(size=(4, features))[kind]
    matrix += rng.normal(size=(len(sizes), features))[batch] / 2
    metadata = pd.DataFrame({"Metadata_Batch": batch, "Metadata_Compound": np.array(["DMSO", *"abc"])[kind]})
    return Profiles(matrix, tuple(f"f{i}" for i in range(features)), metadata, ROLES).take(rng.permutation(len(batch)))


def in_contexts(**tables):
    metadata = pd.concat([each.metadata.assign(Metadata_Line=name) for name, each in tables.items()], ignore_index=True)
    matrix, features = np.vstack([each.matrix for each in tables.values()]), next(iter(tables.values())).features
    return Profiles(matrix, features, metadata, replace(ROLES, within=("Metadata_Line",)))


def close(actual, desired):
    assert_allclose(actual, desired, atol=1e-3 * np.abs(desired).max())


SCREEN = screen(60, 50, 70)
SCREEN.matrix.flags.writeable = False
each_variant = pytest.mark.parametrize("variant", VARIANTS)


@cache
def fitted(variant):
    step = make(variant)
    return step, step.fit_transform(SCREEN)


@each_variant
def test_gives_finite_named_values_for_the_same_wells_and_leaves_its_input(variant):
    corrected, original = fitted(variant)[1], screen(60, 50, 70)
    assert np.isfinite(corrected.matrix).all()
    assert corrected.matrix.std(0).any()
    assert (corrected.features == SCREEN.features) == method_of(variant).keeps_features
    assert len(set(corrected.features)) == len(corrected.features)
    assert corrected.metadata.equals(original.metadata)
    assert SCREEN.metadata.equals(original.metadata)
    assert_array_equal(SCREEN.matrix, original.matrix)
    assert not corrected.notes


@each_variant
def test_each_row_is_its_own_well_and_their_order_does_not_matter(variant):
    shuffle = np.random.default_rng(1).permutation(len(SCREEN))
    close(make(variant).fit_transform(SCREEN.take(shuffle)).matrix, fitted(variant)[1].matrix[shuffle])


@each_variant
def test_a_restored_fit_takes_new_wells_or_says_that_it_cannot(variant, tmp_path):
    step, corrected = fitted(variant)
    recipe = Recipe.of([step])
    recipe.save_state(tmp_path / "state")
    restored = Recipe.restore(json.loads(json.dumps(recipe.describe())), tmp_path / "state")
    assert restored.stages[0].step == step
    new = screen(30, 30, 30, 40, 1)
    if not method_of(variant).takes_new_data:
        with pytest.raises(InputError, match="cannot take new data"):
            restored.transform(new)
        return
    mapped = restored.transform(new.select(new.features[::-1]))
    assert mapped.features == corrected.features
    assert np.isfinite(mapped.matrix).all()
    assert_array_equal(mapped.matrix, step.transform(new).matrix)
    close(make(variant).fit(SCREEN).transform(new).matrix, mapped.matrix)


@pytest.mark.parametrize("variant", [each for each in VARIANTS if method_of(each).takes_new_data])
def test_fitted_wells_map_to_where_they_are(variant):
    step, corrected = fitted(variant)
    treated = ~SCREEN.design.control
    error = (step.transform(SCREEN).matrix - corrected.matrix)[treated]
    assert error.std() < 0.15 * corrected.matrix[treated].std(0).mean()


@each_variant
def test_contexts_are_kept_apart(variant):
    both = make(variant).fit_transform(in_contexts(a=screen(12, 8, seed=1), b=SCREEN))
    assert both.features == fitted(variant)[1].features
    close(both.matrix[20:], fitted(variant)[1].matrix)


def with_values(profiles, where, value):
    profiles.matrix[where] = value
    return profiles


DEGENERATE = {
    "one batch": lambda: screen(60),
    "a batch of one well": lambda: screen(40, 1, 40),
    "every well its own batch": lambda: screen(*[1] * 24),
    "a constant feature": lambda: with_values(screen(40, 40), np.s_[:, 3], 7.0),
    "a feature constant in one batch": lambda: with_values(t := screen(40, 40), (t.design.batch == 0, 3), 0.1),
    "rows of zeros": lambda: with_values(screen(40, 40), np.s_[:30], 0.0),
    "identical wells": lambda: with_values(screen(40, 40), np.s_[:], 1.0),
    "all zeros": lambda: with_values(screen(40, 40), np.s_[:], 0.0),
    "one feature": lambda: screen(40, 40, features=1),
    "more features than wells": lambda: screen(24, 24, features=90),
    "batches far apart": lambda: with_values(t := screen(40, 40), (t.design.batch == 0, 0), 1000.0),
}


@pytest.mark.parametrize("design", DEGENERATE)
@each_variant
def test_degenerate_designs_give_finite_values(variant, design):
    profiles = DEGENERATE[design]()
    corrected = make(variant).fit_transform(profiles)
    assert len(corrected) == len(profiles)
    assert np.isfinite(corrected.matrix).all()


@pytest.mark.parametrize("sizes", [(1,), (1, 1), (2, 3)])
@each_variant
def test_tiny_tables_give_finite_values_or_say_how_many_wells_are_needed(variant, sizes):
    try:
        assert np.isfinite(make(variant).fit_transform(screen(*sizes)).matrix).all()
    except InputError as error:
        assert "wells or more" in str(error)


@each_variant
def test_needs_controls_only_if_it_says_so(variant):
    profiles = replace(SCREEN, roles=replace(ROLES, control=None))
    if method_of(variant).needs == "controls":
        with pytest.raises(InputError, match="control"):
            make(variant).fit_transform(profiles)
    else:
        close(make(variant).fit_transform(profiles).matrix, fitted(variant)[1].matrix)


@pytest.mark.parametrize("name", METHODS)
def test_missing_values_are_refused(name):
    with pytest.raises(InputError, match="infinite or missing"):
        make(name).fit_transform(with_values(screen(40, 40), (5, 5), np.nan))


@pytest.mark.parametrize("name", ["tvn", "mnn", "fastmnn", "scanorama", "rpca", "desc", "scvi"])
def test_bad_options_are_named(name):
    for option, value in make(name).options.items():
        if not isinstance(value, bool):
            with pytest.raises(InputError, match=option):
                replace(make(name), **{option: -1})


@pytest.mark.parametrize("name", METHODS)
def test_a_missing_extra_is_reported_before_any_work(name, monkeypatch):
    method = METHODS[name]
    method.check_installed()
    monkeypatch.setitem(sys.modules, "torch", None)
    if not method.extra:
        method.check_installed()
        return
    for attempt in (method.check_installed, lambda: make(name).fit(SCREEN)):
        with pytest.raises(InputError, match=rf'{name} needs torch.*pip install ".\[deep\]"'):
            attempt()


def test_the_registry_imports_nothing_heavy():
    code = (
        "import sys; from phenoatlas.correct.registry import METHODS; [m.check_installed() for m in METHODS.values()];"
        "print(*{'torch', 'scvi', 'sklearn', 'scipy', 'sknetwork'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
