"""A page as one HTML file that opens offline."""

import importlib
from typing import Any

import altair
import jinja2
import vl_convert

from perfcast.report.page import Figure, Page


def _specification(figure: Figure) -> dict[str, Any]:
    module, function = figure.draw.split(".")
    charts = importlib.import_module(f"perfcast.report.charts.{module}")
    spec: dict[str, Any] = getattr(charts, function)(**figure.options).to_dict()
    # Added after Altair has checked the chart: it would check each row against the schema too.
    spec.setdefault("datasets", {})["rows"] = figure.rows()
    return spec


def render_html(page: Page) -> str:
    """Return the page with its charts and the scripts that draw them."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("perfcast.report", ""), autoescape=True)
    drawn = [(figure, _specification(figure)) for figure in page.figures]
    drawn = [(figure, spec) for figure, spec in drawn if spec["datasets"]["rows"]]
    version = "_".join(altair.SCHEMA_VERSION.split(".")[:2])
    return environment.get_template("page.html").render(
        page=page,
        figures=[figure for figure, _ in drawn],
        specifications=[spec for _, spec in drawn],
        bundle=vl_convert.javascript_bundle(vl_version=version) if drawn else "",  # type: ignore[call-arg]
    )
