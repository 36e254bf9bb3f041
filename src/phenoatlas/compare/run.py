"""Run the correction methods on a screen, rank them and recommend one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from phenoatlas.atlas.jobs import PathLike, ScreenOptions, announce, load
from phenoatlas.atlas.recipe import Recipe, empty_wells
from phenoatlas.compare.folder import Folder, fingerprint
from phenoatlas.compare.protocols import AUTO, NORMALISATIONS, PROTOCOLS, SHUFFLED, UNCORRECTED, Tuning, protocol_recipe
from phenoatlas.compare.result import Comparison, conclude
from phenoatlas.compare.search import search
from phenoatlas.compare.trials import Bench, Trial, run_recipe
from phenoatlas.correct.registry import METHODS
from phenoatlas.errors import InputError, check_choice, listing
from phenoatlas.metrics.panel import Panel
from phenoatlas.metrics.registry import RETRIEVAL
from phenoatlas.metrics.replicates import apart
from phenoatlas.profiles.table import Note, Profiles
from phenoatlas.progress import track, working
from phenoatlas.report.comparison import render_comparison
from phenoatlas.report.maps import choose_map

log = logging.getLogger("phenoatlas")
SLOW = [name for name, method in METHODS.items() if method.extra == "deep"]


def compare_methods(
    source: Any,
    out: PathLike,
    *,
    methods: str | Sequence[str | Recipe] = "quick",
    protocol: str = "default",
    draws: int | None = None,
    maps: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    **options: Unpack[ScreenOptions],
) -> Comparison:
    """Rank correction methods on a screen, and write the scores and a report into the folder `out`.

    Called again with the same input and options, it runs only the methods that have not finished.

    Parameters
    ----------
    methods
        Names, or recipes of your own. `all` is the protocol's whole list, and `quick`, the default, is that less the
        neural networks, which take minutes. The two baselines always run.
    protocol
        `default`, `published`, `preprint` or `normalisation`.
    draws
        For the last two, how many pairs of epsilon and lambda to try: 25 by default, and 0 for the preprint's pair.
    maps
        `mde`, `tsne` or `none`; `auto` is MDE if the `deep` extra is installed.
    """
    check_choice("protocol", protocol, PROTOCOLS)
    rules, entries, maps = PROTOCOLS[protocol], _entries(methods, protocol), choose_map(maps)
    if draws and (draws < 0 or not rules.draws):
        raise InputError("--draws takes a number from 0, and applies to the preprint and normalisation protocols.")
    folder = Folder(Path(out).expanduser(), overwrite)
    screen = load(source, need_label=True, **options)
    # Rounding depends on the order of rows, and clustering can turn on the last digit.
    screen = screen.take(screen.design.stable_order(screen.matrix))
    allowed = ~empty_wells(screen.matrix) & (~screen.design.control | ("negcon_map" in rules.metrics))
    panel = Panel(screen, rules.scoring, seed, allowed)
    protocol_recipe(screen, protocol, rules.baseline)  # A screen that the protocol cannot take leaves no folder behind.
    settings: dict[str, Any] = {"protocol": protocol, "draws": rules.draws if draws is None else draws, "seed": seed}
    folder.start(fingerprint(screen, settings), settings)

    found = search(screen, allowed, settings["draws"], seed, folder) if settings["draws"] else None

    def recipe(name: str) -> Recipe:
        return protocol_recipe(screen, protocol, name, seed, found.tuning if found else Tuning())

    if rules.sieves:
        kept = np.logical_and.reduce([run_recipe(screen, recipe(name))[1] for name in rules.sieves])
        screen = screen.noting(*_outlier_note(screen, allowed & ~kept))
        panel = Panel(screen, rules.scoring, seed, allowed & kept & ~(found.spent if found else np.False_))
    bench = Bench(screen, rules, panel, recipe(rules.before), maps)
    shared = [panel.rows.tolist(), _settings(recipe(rules.before)), maps]

    trials, recipes, failures = {}, {}, {}
    for name, entry in track([(rules.baseline, None), (SHUFFLED, None), *entries.items()], "Comparing"):
        try:
            _check_applies(name, screen)
            recipes[name] = entry or recipe(rules.baseline if name == SHUFFLED else name)
            # A user's own step may have changed in ways that its options do not show.
            trials[name] = _attempt(bench, name, recipes[name], None if entry else folder, shared)
        except Exception as error:
            if name in (rules.baseline, SHUFFLED):
                raise
            failures[name] = str(error) if isinstance(error, InputError) else f"It failed: {error!r}"
            log.info("%s: not run. %s", name, failures[name])

    if methods == "quick" and apart(screen.design)[1] == "batch":
        waiting = [name for name in rules.methods if name in SLOW]
        failures |= dict.fromkeys(
            waiting, "Neural networks take minutes to train. To add them, run again with --methods all."
        )
        if waiting:
            log.info("%s: not run. %s", listing(waiting), failures[waiting[0]])

    comparison = conclude(bench, trials, failures, folder.path, protocol)
    comparison = replace(comparison, search=found.table if found else None)
    announce(comparison.notes[len(screen.notes) :])
    with working("Drawing the report"):
        report = render_comparison(comparison, bench, trials, recipes)
    tables = {name: getattr(comparison, name) for name in ("scores", "ranking", "skipped", "search")}
    folder.finish({name: table for name, table in tables.items() if table is not None}, report)
    return comparison


def _entries(methods: str | Sequence[str | Recipe], protocol: str) -> dict[str, Recipe | None]:
    """Each method's name, with its recipe if the user brought one."""
    rules = PROTOCOLS[protocol]
    entries: dict[str, Recipe | None] = {}
    sets = {"all": rules.methods, "quick": [name for name in rules.methods if name not in SLOW]}
    known = [AUTO, *(NORMALISATIONS if protocol == "normalisation" else ("none", UNCORRECTED, *METHODS)), SHUFFLED]
    for method in [methods] if isinstance(methods, str) else methods:
        if isinstance(method, Recipe):
            if method.name in (*known, *METHODS, *entries):
                raise InputError(f"Two methods are called {method.name!r}. Give the recipe another name.")
            entries[method.name] = method
            continue
        for name in filter(None, method.lower().replace(" ", "").split(",")):
            check_choice("method", name, [*sets, *known])
            entries |= {each: None for each in sets.get(name, [name]) if each not in ("none", rules.baseline, SHUFFLED)}
    return entries


def _check_applies(name: str, screen: Profiles) -> None:
    if method := METHODS.get(name):
        if method.needs == "batches" and apart(screen.design)[1] != "batch":
            raise InputError(f"There is one batch{' in each context' * bool(screen.roles.within)}.")
        method.check_installed()


def _settings(recipe: Recipe) -> list[tuple[str, dict[str, Any]]]:
    return [(step.name, step.options) for step, _ in recipe.stages]


def _attempt(bench: Bench, name: str, recipe: Recipe, folder: Folder | None, shared: object) -> Trial:
    def work() -> dict[str, np.ndarray]:
        with working(name):
            return bench.try_recipe(recipe, shuffle=name == SHUFFLED).to_arrays()

    arrays, reused = folder.remembered(name, [shared, _settings(recipe)], work) if folder else (work(), False)
    trial = Trial.from_arrays(arrays)
    retrieval = trial.scores.estimates.get(RETRIEVAL)
    score = f"mAP {retrieval.values[0]:.3f}" if retrieval else "scored"
    log.info("%s: %s (%s)", name, score, "from an earlier run" if reused else f"{trial.seconds:.1f} s")
    return trial


def _outlier_note(screen: Profiles, dropped: np.ndarray) -> list[Note]:
    names = screen.design.well_names(np.flatnonzero(dropped))
    reason = f"No method is scored on the treated wells that the protocol drops as outliers, {len(names):,} in all"
    return [Note("warning", reason, names)] if names else []
