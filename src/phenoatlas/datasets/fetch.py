"""Fetch plates from the Cell Painting Gallery into a folder that the other commands read as it is."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import pandas as pd
from rich.filesize import decimal

from phenoatlas.datasets import jump
from phenoatlas.datasets.bray import select_bray
from phenoatlas.datasets.bucket import Bucket, Unreachable
from phenoatlas.datasets.catalogue import PLACE, Job, Output, Plate, Values, as_values
from phenoatlas.datasets.folder import Folder
from phenoatlas.datasets.image_plates import Fields, plan_images
from phenoatlas.datasets.profile_plates import plan_profiles
from phenoatlas.datasets.scenarios import PLATE_TYPE, SOURCE
from phenoatlas.errors import InputError, check_choice, listing
from phenoatlas.profiles.names import BATCH, PLATE
from phenoatlas.progress import track, working

log = logging.getLogger("phenoatlas")
T = TypeVar("T")
R = TypeVar("R")
MOST_WORKERS = 64
# Room for the tables, the ledger and a joined plate's being a little larger than its download.
_MARGIN = 1.03


@dataclass(frozen=True)
class Fetched:
    """What a fetch found. `plates` has `wells`, `files`, `bytes` and `new_bytes`; `dropped` says what and why."""

    folder: Path
    plates: pd.DataFrame
    dropped: pd.DataFrame
    free_bytes: int

    def __str__(self) -> str:
        total = self.plates[["wells", "files", "bytes"]].sum()
        counts = {"plate": len(self.plates), "well": total["wells"], "file": total["files"]}
        return ", ".join([*(_counted(n, thing) for thing, n in counts.items()), decimal(total["bytes"])])


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * int(count != 1)}"


def fetch_plates(
    out: str | os.PathLike[str],
    *,
    dataset: str = "jump",
    scenario: int | None = None,
    source: Values = None,
    plate_type: Values = None,
    batch: Values = None,
    plate: Values = None,
    images: bool = False,
    well: Values = None,
    site: Values = None,
    channels: Values = None,
    keep_all: bool = False,
    dry_run: bool = False,
    workers: int = 8,
    endpoint: str | None = None,
    tables: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Fetched:
    """Download annotated well profiles, or images. Calling it again fetches only what is missing or has changed.

    Parameters
    ----------
    dataset
        `jump`, or `bray` for the screen of Bray et al.
    scenario, source, plate_type, batch, plate
        Which plates; each that is given narrows the choice.
    images, well, site, channels
        Fetch images instead of profiles, and which.
    keep_all
        Keep the JUMP wells and plates that Arevalo et al. drop.
    endpoint, tables
        An S3 server that mirrors the Gallery; a folder or web address with JUMP's metadata tables.
    """
    check_choice("dataset", dataset, ("jump", "bray"))
    wanted = {SOURCE: source, PLATE_TYPE: plate_type, BATCH: batch, PLATE: plate}
    values = {column: as_values(given) for column, given in wanted.items()}
    fields = Fields(as_values(well), as_values(site), as_values(channels))
    if not images and any(vars(fields).values()):
        raise InputError("--well, --site and --channels choose among images. Add --images.")
    if dataset == "bray" and scenario is not None:
        raise InputError("The scenarios are made of JUMP plates. Leave out --scenario or --dataset.")
    if not 1 <= workers <= MOST_WORKERS:
        raise InputError(f"--workers is 1 to {MOST_WORKERS}, not {workers}.")
    folder, bucket, pool = Folder(Path(out).expanduser()), Bucket(endpoint, workers), ThreadPoolExecutor(workers)
    try:
        with working("Reading the plate tables"):
            if dataset == "bray":
                plates = select_bray(bucket, pool, values)
            else:
                plates = jump.select_jump(jump.TABLES if tables is None else tables, scenario, values, keep_all)
        run = _Run(folder, bucket, pool, workers, "images" if images else "profiles")
        planner = partial(plan_images, bucket, folder, fields) if images else partial(plan_profiles, bucket)
        jobs = run.plan(plates, planner, dry_run, overwrite)
        if not dry_run:
            with folder.writing():
                run.download(jobs)
        return run.result()
    finally:
        bucket.stop.set()
        pool.shutdown(cancel_futures=True)


class _Run:
    def __init__(self, folder: Folder, bucket: Bucket, pool: Executor, workers: int, kind: str) -> None:
        self.folder, self.bucket, self.pool, self.workers, self.kind = folder, bucket, pool, workers, kind
        self.record = f"metadata/dropped_{kind}.csv"
        self.plates: dict[tuple[str, ...], dict[str, object]] = {}
        self.dropped: list[tuple[str, ...]] = []

    def _map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """In order, and only a little ahead: there may be millions of images."""
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(self.pool.submit(work, item))
            if len(pending) >= 4 * self.workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _is_done(self, output: Output) -> bool:
        return (self.folder.entry(output.name) or {}).get("stamp") == output.stamp

    def plan(self, plates: list[Plate], planner: Callable[[Plate], Job], dry_run: bool, overwrite: bool) -> list[Job]:
        """Look every plate up, and refuse a job that cannot finish before anything is written."""
        jobs, needed, free = [], 0, self.folder.free_space()
        planned = self._map(lambda plate: Job(plate, plate.dropped) if plate.wells is None else planner(plate), plates)
        for number, job in zip(track(range(len(plates)), "Looking plates up"), planned, strict=True):
            self.dropped += [(*job.plate.place, *entry) for entry in job.dropped]
            if not job.outputs:
                continue
            new = [output for output in job.outputs if not self._is_done(output)]
            size = sum(output.remote.size for output in new)
            self.plates[job.plate.place] = job.plate.columns | dict(
                wells=job.wells, files=len(job.outputs), bytes=sum(o.remote.size for o in job.outputs), new_bytes=size
            )
            if dry_run:
                continue
            names = [self.record, *job.tables, *(output.name for output in new)]
            if not overwrite and (name := next(filter(self.folder.is_foreign, names), None)):
                raise InputError(
                    f"{self.folder.path(name)} exists, and is not as a fetch left it. Move it, or add --overwrite."
                )
            needed += size
            # While a plate is joined, its download lies beside it.
            joining = min(needed, self.workers * size) if self.kind == "profiles" else 0
            if (room := int(_MARGIN * needed) + joining) > free:
                raise InputError(
                    f"{self.folder.root} has {decimal(free)} free, and {number + 1:,} of the {len(plates):,} plates "
                    f"already need {decimal(room)}. Choose fewer or another --out; --dry-run gives the whole size."
                )
            jobs.append(job)
        if not self.plates:
            reasons = listing(dict.fromkeys(entry[-1] for entry in self.dropped)) or "the tables list no such plate"
            hint = " --keep-all keeps what the paper drops." * any(
                plate.wells is None and plate.project == jump.PROJECT for plate in plates
            )
            raise InputError(f"No plate is left to fetch: {reasons}.{hint}")
        return jobs

    def _make(self, output: Output) -> str | None:
        """Download one file, or say why it failed."""
        if self._is_done(output):
            return None
        download = self.folder.scratch(output.name, "partial")
        try:
            self.bucket.download(output.remote, download)
            if output.convert is None:
                self.folder.adopt(download, output.name, output.stamp)
            else:
                self.folder.write(output.name, partial(output.convert, download), output.stamp)
                download.unlink()
        except Unreachable:
            raise
        except InputError as error:
            return str(error)
        return None

    def download(self, jobs: list[Job]) -> None:
        results = self._map(self._make, (output for job in jobs for output in job.outputs))
        failures = []
        for job in track(jobs, "Fetching plates"):
            files = track(job.outputs, job.plate.place[-1]) if self.kind == "images" else job.outputs
            if failed := [fault for _ in files if (fault := next(results))]:
                failures += failed
                continue
            for name, table in job.tables.items():
                self.folder.write_table(name, table)
            if joined := (self.folder.entry(job.outputs[0].name) or {}).get("details"):
                self.plates[job.plate.place]["wells"] = joined["wells"]
                self.dropped += [(*job.plate.place, *entry) for entry in joined["dropped"]]
        self._record()
        if failures:
            raise InputError(
                f"{_counted(len(failures), 'file')} failed; the rest are kept, and the same command tries again. "
                + " ".join(failures[:3])
            )
        ours = {output.name for job in jobs for output in job.outputs}
        earlier = [name for name in self.folder.names() if name.startswith("profiles/") and name not in ours]
        if self.kind == "profiles" and (others := sum(self.folder.path(name).exists() for name in earlier)):
            log.warning("%s also holds %s fetched earlier.", self.folder.root, _counted(others, "other plate"))

    def _dropped(self) -> pd.DataFrame:
        return pd.DataFrame(self.dropped, columns=[*PLACE, "kind", "item", "reason"]).sort_values(PLACE, kind="stable")

    def _record(self) -> None:
        """Write what was left out, keeping what earlier fetches recorded of other plates."""
        table = self._dropped()
        if self.folder.entry(self.record):
            old = pd.read_csv(self.folder.path(self.record), dtype=object, keep_default_na=False)
            ours = {*self.plates, *(entry[: len(PLACE)] for entry in self.dropped)}
            table = pd.concat([old[~pd.MultiIndex.from_frame(old[PLACE]).isin(ours)], table])
        self.folder.write_table(self.record, table)

    def result(self) -> Fetched:
        dropped = self._dropped().reset_index(drop=True)
        for (kind, reason), rows in dropped.groupby(["kind", "reason"]):
            level = logging.WARNING if "Gallery" in reason else logging.INFO
            names = (rows[PLATE] + " " + rows["item"]).str.strip()
            log.log(level, "Left out %s: %s (%s).", _counted(len(rows), kind), reason, listing(names, 2))
        return Fetched(self.folder.root, pd.DataFrame(self.plates.values()), dropped, self.folder.free_space())
