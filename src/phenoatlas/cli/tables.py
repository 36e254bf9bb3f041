"""Commands that turn one table into another."""

from typing import Annotated

from typer import Option

import phenoatlas
from phenoatlas.cli import options as o


def correct(
    inputs: o.Inputs,
    out: o.OutFile,
    method: o.Method = "auto",
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Prepare profiles and remove batch effects."""
    options = o.library_options(locals(), "out", "overwrite")
    from phenoatlas.profiles.write import check_output

    check_output(out, overwrite=overwrite)
    with phenoatlas.show_progress():
        corrected = phenoatlas.correct_profiles(inputs, **options)
        phenoatlas.write_profiles(corrected, out, overwrite=overwrite)
    print(f"Wrote {len(corrected):,} wells x {len(corrected.features):,} features to {out}")


def hits(
    inputs: o.Inputs,
    out: o.OutFile,
    score: Annotated[
        str,
        Option(
            metavar="NAME",
            help="activity (against controls), distinctiveness (against other perturbations) or consistency "
            "(of a shared annotation).",
        ),
    ] = "activity",
    by: Annotated[
        str | None, Option(metavar="COL", help="The column to roll activity up to, or the annotation for consistency.")
    ] = None,
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    within: o.Within = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    fdr: o.Fdr = 0.05,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Score a table as it is, with no normalisation or correction."""
    options = o.library_options(locals(), "out", "overwrite")
    from phenoatlas.profiles.write import check_output, write_table

    check_output(out, overwrite=overwrite)
    with phenoatlas.show_progress():
        table = phenoatlas.find_hits(inputs, **options)
    write_table(table, out, overwrite=overwrite)
    print(
        f"{(table['q_value'] <= fdr).sum():,} of {len(table):,} pass at a false-discovery rate of {fdr:g}. Wrote {out}"
    )
