"""One HTML file that opens offline."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from phenoatlas import __version__


def render_page(template: str, data: dict[str, Any], **values: Any) -> str:
    """Fill a template that extends `base.html`. `data` is also handed to the page's scripts."""
    environment = Environment(
        loader=PackageLoader("phenoatlas.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return environment.get_template(template).render(data=data, version=__version__, plotly=plotly, **values)
