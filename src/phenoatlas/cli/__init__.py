"""The command line: a thin layer that loads the library only once a command runs."""

import logging
import os
import signal
import sys
from typing import Annotated

import typer

from phenoatlas import __version__
from phenoatlas.cli import atlas, compare, gallery, images, simulated, tables
from phenoatlas.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    simulated.demo,
    atlas.build,
    atlas.query,
    atlas.add,
    images.embed,
    tables.correct,
    tables.hits,
    compare.compare,
    gallery.fetch,
    simulated.simulate,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"phenoatlas {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn a phenotypic screen into a corrected, scored, searchable atlas. Start with `phenoatlas demo`."""


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar stands in for standard error while it is drawn.
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def _interrupt(number: int, _: object) -> None:
    """Unwind, so that drafts are removed; a second signal must not cut that short."""
    for ignored in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ignored, signal.SIG_IGN)
    print("Interrupted. Nothing was left half written.", file=sys.stderr)
    sys.exit(128 + number)


def main() -> None:
    log = logging.getLogger("phenoatlas")
    log.setLevel(logging.INFO)
    log.addHandler(_Notes())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: this machine has too little memory for the job.")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'output'}: {os.strerror(error.errno) if error.errno else error}.")
