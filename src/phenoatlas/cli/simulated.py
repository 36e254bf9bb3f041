"""Commands that work on simulated screens."""

from pathlib import Path
from typing import Annotated

from typer import Option

import phenoatlas
from phenoatlas.cli import options as o
from phenoatlas.cli.images import demo_from_images, write_images
from phenoatlas.cli.output import show_matches


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The atlas folder to make.")] = Path("phenoatlas-demo"),
    images: Annotated[bool, Option("--images", help="Start from simulated microscope images.")] = False,
    model: Annotated[str, Option(metavar="NAME", help="With --images; cellprofiler needs no download.")] = "resnet18",
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Simulate a small three-lab screen, build its atlas and query it."""
    if images:
        demo_from_images(out, model, seed, overwrite)
        return
    with phenoatlas.show_progress():
        screen = phenoatlas.simulate(plates_per_batch=1, compounds=352, seed=seed)
        atlas = phenoatlas.build_atlas(screen.profiles, out, seed=seed, overwrite=overwrite)
    truth = screen.truth.set_index("Metadata_Compound")
    called = truth["active"][atlas.hits["Metadata_Compound"][atlas.hits["active"]]]
    print(f"Simulated screen: {atlas.manifest['summary']}")
    print(f"That finds {called.sum()} of the {truth['active'].sum()} planted actives, with {(~called).sum()} false.\n")
    strongest = truth["strength"].idxmax()
    print(f"{strongest} was planted with {truth['mechanism'][strongest]}.")
    show_matches(atlas.query(like=strongest, top=5), as_text=True)
    print(f"Report: {atlas.report}")


def simulate(
    out: Annotated[Path, Option(metavar="FILE", help="A .parquet, .csv, .tsv or .h5ad file; with --images, a folder.")],
    truth: Annotated[Path | None, Option(metavar="FILE", help="Also write which compounds are active.")] = None,
    scenario: Annotated[
        int | None, Option(metavar="N", help="Copy the design of JUMP scenario 1 to 5 of Arevalo et al.")
    ] = None,
    scale: Annotated[
        float | None, Option(metavar="S", help="The scenario's size; 1 is full.  [default: 1; 0.1 for 3 and 5]")
    ] = None,
    labs: Annotated[int | None, Option(metavar="N", help="[default: 3]")] = None,
    batches_per_lab: Annotated[int | None, Option(metavar="N", help="[default: 2]")] = None,
    plates_per_batch: Annotated[int | None, Option(metavar="N", help="[default: 2]")] = None,
    compounds: Annotated[int | None, Option(metavar="N", help="[default: 704]")] = None,
    controls: Annotated[int | None, Option(metavar="N", help="On each 384-well plate.  [default: 32]")] = None,
    features: Annotated[int | None, Option(metavar="N", help="[default: 200; 4,762 x S for a scenario]")] = None,
    active_share: Annotated[float, Option(metavar="SHARE", min=0, max=1, help="0 gives pure noise.")] = 0.3,
    images: Annotated[bool, Option("--images", help="Write TIFFs and a load_data.csv; defaults are smaller.")] = False,
    replicates: Annotated[int | None, Option(metavar="N", help="Images: copies of each plate.  [default: 2]")] = None,
    sites: Annotated[int | None, Option(metavar="N", help="Images: fields a well.  [default: 1]")] = None,
    size: Annotated[int | None, Option(metavar="PIXELS", help="Images: a field's side.  [default: 256]")] = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Write the raw profiles, or the images, of a screen whose truth is known."""
    options = o.library_options(locals(), "out", "truth", "overwrite", "images")
    if images:
        write_images(out, truth, overwrite, options)
        return
    if misplaced := {"replicates", "sites", "size"} & set(options):
        raise phenoatlas.InputError(f"--{min(misplaced)} needs --images.")
    from phenoatlas.profiles.write import check_output, write_table

    for path in filter(None, [out, truth]):
        check_output(path, overwrite=overwrite)
    if truth and truth.resolve() == out.resolve():
        raise phenoatlas.InputError("--truth and --out name the same file.")
    with phenoatlas.show_progress():
        screen = phenoatlas.simulate(**options)
        phenoatlas.write_profiles(screen.profiles, out, overwrite=overwrite)
    if truth:
        write_table(screen.truth, truth, overwrite=overwrite)
    print(f"Wrote {len(screen.profiles):,} simulated wells x {len(screen.profiles.features):,} features to {out}")
