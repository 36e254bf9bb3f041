"""Commands that make and ask an atlas."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import phenoatlas
from phenoatlas.cli import options as o
from phenoatlas.cli.output import show_matches


def build(
    inputs: o.Inputs,
    out: Annotated[Path, Option(metavar="ATLAS", help="The folder to make.")],
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    positive: o.Positive = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    method: o.Method = "auto",
    consensus: Annotated[str, Option(metavar="NAME", help="How replicates combine: median, mean or modz.")] = "median",
    by: Annotated[str | None, Option(metavar="COL", help="Also roll hits up to this column, such as a gene.")] = None,
    fdr: o.Fdr = 0.05,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Correct a screen, call its hits, and write an atlas with a report."""
    options = o.library_options(locals())
    with phenoatlas.show_progress():
        atlas = phenoatlas.build_atlas(inputs, **options)
    print(f"{atlas.manifest['summary']}\nReport: {atlas.report}")


def query(
    atlas: Annotated[Path, Argument(metavar="ATLAS", help="A folder made by `build`.")],
    like: Annotated[list[str], Option(metavar="LABEL", help="Any name, id or annotation in the atlas. Repeatable.")],
    top: Annotated[int, Option(metavar="K", min=1, help="How many matches for each query.")] = 10,
    out: o.OptionalOut = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Find the perturbations that look like a named one."""
    matches = phenoatlas.Atlas(atlas).query(like, top=top)
    if out is None:
        show_matches(matches)
        return
    from phenoatlas.profiles.write import write_table

    write_table(matches, out, overwrite=overwrite)
    print(f"Wrote {len(matches):,} matches to {out}")
