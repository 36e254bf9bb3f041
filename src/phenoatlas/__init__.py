"""Turn a phenotypic screen into a corrected, scored, searchable atlas."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phenoatlas.errors import InputError as InputError

if TYPE_CHECKING:
    from phenoatlas.atlas.add import add_plates as add_plates
    from phenoatlas.atlas.atlas import Atlas as Atlas
    from phenoatlas.atlas.build import build_atlas as build_atlas
    from phenoatlas.atlas.embed import embed_images as embed_images
    from phenoatlas.atlas.jobs import correct_profiles as correct_profiles
    from phenoatlas.atlas.jobs import find_hits as find_hits
    from phenoatlas.atlas.jobs import load as load
    from phenoatlas.atlas.recipe import Recipe as Recipe
    from phenoatlas.compare.protocols import protocol_recipe as protocol_recipe
    from phenoatlas.compare.run import compare_methods as compare_methods
    from phenoatlas.datasets.fetch import fetch_plates as fetch_plates
    from phenoatlas.datasets.images import simulate_images as simulate_images
    from phenoatlas.datasets.simulate import simulate as simulate
    from phenoatlas.encoders.model import save_model as save_model
    from phenoatlas.images.find import find_images as find_images
    from phenoatlas.metrics.pairs import Pairs as Pairs
    from phenoatlas.metrics.pairs import average_precision as average_precision
    from phenoatlas.metrics.pairs import mean_average_precision as mean_average_precision
    from phenoatlas.metrics.panel import score_panel as score_panel
    from phenoatlas.prepare.consensus import consensus as consensus
    from phenoatlas.profiles.table import Profiles as Profiles
    from phenoatlas.profiles.write import write_profiles as write_profiles
    from phenoatlas.progress import show_progress as show_progress

__version__ = "0.1.0"

# Loaded on first use, so that importing the package and `--help` stay instant.
_MODULES = {
    "Atlas": "atlas.atlas",
    "Pairs": "metrics.pairs",
    "Profiles": "profiles.table",
    "Recipe": "atlas.recipe",
    "add_plates": "atlas.add",
    "average_precision": "metrics.pairs",
    "build_atlas": "atlas.build",
    "compare_methods": "compare.run",
    "consensus": "prepare.consensus",
    "correct_profiles": "atlas.jobs",
    "embed_images": "atlas.embed",
    "fetch_plates": "datasets.fetch",
    "find_hits": "atlas.jobs",
    "find_images": "images.find",
    "load": "atlas.jobs",
    "mean_average_precision": "metrics.pairs",
    "protocol_recipe": "compare.protocols",
    "save_model": "encoders.model",
    "score_panel": "metrics.panel",
    "show_progress": "progress",
    "simulate": "datasets.simulate",
    "simulate_images": "datasets.images",
    "write_profiles": "profiles.write",
}
__all__ = ["InputError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'phenoatlas' has no attribute {name!r}")
    return getattr(import_module(f"phenoatlas.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
