"""The command that turns images into profiles."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import phenoatlas
from phenoatlas.cli import options as o


def embed(
    inputs: Annotated[
        list[str], Argument(metavar="IMAGES...", help="A folder, load_data.csv, table of paths or OME-Zarr plate.")
    ],
    out: o.OutFile,
    model: o.Model = None,
    crops: o.Crops = None,
    level: Annotated[str, Option(metavar="NAME", help="A row a well, field, or (for cellprofiler) cell.")] = "well",
    qc: Annotated[Path | None, Option(metavar="FILE", help="Also write each field's quality, or its fault.")] = None,
    pattern: o.Pattern = None,
    channels: o.Channels = None,
    illumination: o.Illumination = None,
    precision: o.Precision = None,
    control: o.Control = None,
    platemap: o.Platemap = None,
    annotations: o.Annotations = None,
    aggregate: o.Aggregate = "median",
    overwrite: o.Overwrite = False,
) -> None:
    """Turn images into profiles. If it is stopped, the same command goes on from there."""
    options = o.library_options(locals(), "out", "qc", "overwrite")
    from phenoatlas.atlas.imaging import resuming
    from phenoatlas.profiles.write import check_output, write_table

    for path in filter(None, [out, qc]):
        check_output(path, overwrite=overwrite)
    if qc and qc.resolve() == out.resolve():
        raise phenoatlas.InputError("--qc and --out name the same file.")
    with phenoatlas.show_progress(), resuming(out) as resume:
        profiles = phenoatlas.embed_images(inputs, resume=resume, **options)
        phenoatlas.write_profiles(profiles, out, overwrite=overwrite)
        if qc:
            write_table(profiles.fields, qc, overwrite=overwrite)
    print(f"Wrote {len(profiles):,} {level}s x {len(profiles.features):,} features to {out}")
