"""Commands that make and ask an atlas."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import phenoatlas
from phenoatlas.cli import options as o
from phenoatlas.cli.output import show_matches

AtlasFolder = Annotated[Path, Argument(metavar="ATLAS", help="A folder made by `build`.")]


def build(
    inputs: o.Screen,
    out: Annotated[Path, Option(metavar="ATLAS", help="The folder to make.")],
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    positive: o.Positive = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    pattern: o.Pattern = None,
    channels: o.Channels = None,
    model: o.Model = None,
    crops: o.Crops = None,
    illumination: o.Illumination = None,
    precision: o.Precision = None,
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
    atlas: AtlasFolder,
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT...]", help="New plates or images, with their controls, to look up.")
    ] = None,
    like: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Any name, id or annotation in the atlas. Repeatable.")
    ] = None,
    top: Annotated[int, Option(metavar="K", min=1, help="How many matches for each query.")] = 10,
    max_tanimoto: Annotated[
        float | None, Option(metavar="T", help="Only chemically unlike matches; 0.4 asks for a new scaffold.")
    ] = None,
    out: o.OptionalOut = None,
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    pattern: o.Pattern = None,
    channels: o.Channels = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Find the perturbations that look like a named one, or like those on new plates."""
    options = o.library_options(locals(), "atlas", "out", "overwrite")
    from phenoatlas.profiles.write import check_output, write_table

    if out:
        check_output(out, overwrite=overwrite)
    matches = phenoatlas.Atlas(atlas).query(inputs or None, **options)
    if out is None:
        show_matches(matches)
        return
    write_table(matches, out, overwrite=overwrite)
    print(f"Wrote {len(matches):,} matches to {out}")


def add(
    atlas: AtlasFolder,
    inputs: o.Screen,
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    pattern: o.Pattern = None,
    channels: o.Channels = None,
) -> None:
    """Map new plates into an atlas without moving what is there, and refresh its hits and report."""
    options = o.library_options(locals(), "atlas")
    with phenoatlas.show_progress():
        current = phenoatlas.add_plates(atlas, inputs, **options)
    print(
        f"The atlas holds {current.manifest['wells']:,} wells. {current.manifest['summary']}\nReport: {current.report}"
    )
