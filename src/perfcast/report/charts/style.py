"""What all charts share."""

from typing import Any

import altair as alt

BLUE, ORANGE, GREEN, GREY = "#2a6fb0", "#e08a2c", "#3f9b6d", "#8a8f98"
ON_TOP = alt.Legend(orient="top", columns=3, labelLimit=150)


def chart(height: int = 260) -> Any:
    """Return a chart of the figure's rows, as wide as its place."""
    return alt.Chart(alt.NamedData(name="rows"), width="container", height=height)


def tips(*fields: str) -> list[Any]:
    """Return tooltips, with numbers to three digits."""
    return [
        alt.Tooltip(field, format=".3~r") if field.endswith(":Q") else alt.Tooltip(field) for field in fields
    ]


def log_axis(field: str, title: str, channel: Any, **scale: Any) -> Any:
    """Return `channel` (`alt.X` or `alt.Y`) on a logarithmic scale."""
    return channel(
        field, title=title, scale=alt.Scale(type="log", **scale), axis=alt.Axis(format="~g", tickCount=5)
    )


def zoom(*encodings: Any) -> Any:
    """Zoom with Shift held, so that the wheel alone still scrolls the page."""
    return alt.selection_interval(bind="scales", encodings=list(encodings), zoom="wheel![event.shiftKey]")
