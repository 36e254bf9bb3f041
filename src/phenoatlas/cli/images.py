"""The command that turns images into profiles, and what `demo` and `simulate` do with --images."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import phenoatlas
from phenoatlas.cli import options as o
from phenoatlas.cli.output import show_matches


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
    label: o.Label = None,
    batch: o.Batch = None,
    control: o.Control = None,
    within: o.Within = None,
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


def demo_from_images(out: Path, model: str, seed: int, overwrite: bool) -> None:
    """Two labs make the atlas, and one new image asks it."""
    from tempfile import TemporaryDirectory

    design = dict(labs=2, compounds=12, controls=8, positives=0, size=224, seed=seed)
    with TemporaryDirectory() as folder, phenoatlas.show_progress():
        screen = phenoatlas.simulate_images(Path(folder, "screen"), **design)
        atlas = phenoatlas.build_atlas(screen.load_data, out, model=model, seed=seed, overwrite=overwrite)
        truth = screen.truth.set_index("Metadata_Compound")
        called = truth["active"][atlas.hits["Metadata_Compound"][atlas.hits["active"]]]
        print(f"{len(screen.fields)} simulated five-channel fields: {atlas.manifest['summary']}")
        print(
            f"That finds {called.sum()} of the {truth['active'].sum()} planted actives, with {(~called).sum()} false."
        )
        design |= dict(labs=1, replicates=1, compounds=1, controls=0, seed=seed + 1)
        new = phenoatlas.simulate_images(Path(folder, "query"), **design)
        name = new.fields["Metadata_Compound"].iloc[0]
        alike = truth.index[truth["mechanism"] == truth["mechanism"][name]]
        print(f"\nA new image of {name}, with no controls. Its mechanism was planted in {', '.join(alike)}.")
        matches = atlas.query(new.load_data, top=3)
    show_matches(matches, as_text=True)
    print(f"Report: {atlas.report}")


def write_images(out: Path, truth: Path | None, overwrite: bool, options: dict[str, Any]) -> None:
    from phenoatlas.profiles.write import check_output, write_table

    share = options.pop("active_share")
    unused = set(options) - {"labs", "compounds", "controls", "replicates", "sites", "size", "seed"}
    if unused := unused | ({"active_share"} if share != 0.3 else set()):
        raise phenoatlas.InputError(f"--{min(unused).replace('_', '-')} does not apply to --images.")
    if truth:
        check_output(truth, overwrite=overwrite)
    with phenoatlas.show_progress():
        screen = phenoatlas.simulate_images(out, **options)
    if truth:
        write_table(screen.truth, truth, overwrite=overwrite)
    print(f"Wrote {len(screen.fields):,} simulated fields, listed in {screen.load_data}")
