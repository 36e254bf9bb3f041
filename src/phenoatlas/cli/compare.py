"""The command that ranks correction methods."""

from pathlib import Path
from typing import Annotated

from typer import Option

import phenoatlas
from phenoatlas.cli import options as o
from phenoatlas.cli.output import show


def compare(
    inputs: o.Inputs,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the scores and the report.")],
    methods: Annotated[
        list[str] | None,
        Option(
            "--methods",
            "--method",
            metavar="NAMES",
            help="Such as auto,combat. all adds desc and scvi.  [default: quick]",
        ),
    ] = None,
    protocol: Annotated[
        str, Option(metavar="NAME", help="default, or one from Arevalo et al.: published, preprint or normalisation.")
    ] = "default",
    draws: Annotated[
        int | None, Option(metavar="N", min=0, help="Draws in the preprint's epsilon and lambda search.  [default: 25]")
    ] = None,
    maps: Annotated[str, Option(metavar="NAME", help="mde, tsne or none; auto is MDE if installed.")] = "auto",
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    positive: o.Positive = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    seed: o.Seed = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Start afresh, replacing an earlier comparison.")] = False,
) -> None:
    """Rank the correction methods and recommend one. Run it again to resume."""
    options = o.library_options(locals())
    from phenoatlas.compare.run import compare_methods

    with phenoatlas.show_progress():
        found = compare_methods(inputs, **options)
    if len(found.ranking):
        overall = found.scores[found.scores["metric"] == "overall"].set_index("method")["value"]
        table = found.ranking.assign(overall=found.ranking["method"].map(overall)).round(3)
        show(table, ["rank", "method", "cross_batch_map", "low", "high", "overall", "seconds"], as_text=True)
        print()
    print(f"{found.headline} {found.recommendation.reason}")
    if rivals := found.recommendation.rivals:
        print(f"Not clearly worse: {', '.join(rivals)}.")
    print(f"Report: {found.report}")
