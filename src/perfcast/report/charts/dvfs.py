"""Charts of clocks, and of PTX."""

from typing import Any

import altair as alt

from perfcast.report.charts.style import BLUE, GREEN, GREY, ORANGE, chart, tips

_MEMORY_COLORS = [BLUE, GREEN, "#8e5bb5", GREY, "#c0504d", "#3aa6b9", "#9a7b2f", "#d16ba5"]


def _by_clocks(title: str) -> Any:
    memory = alt.Color(
        "memory:N",
        title="memory",
        sort=alt.EncodingSortField("mhz", op="min", order="descending"),
        scale=alt.Scale(range=_MEMORY_COLORS),
        legend=alt.Legend(orient="top", columns=3, symbolOpacity=1),
    )
    return (
        chart()
        .transform_calculate(mhz="parseInt(datum.memory)")
        .encode(
            x=alt.X(
                "core:Q",
                title="core MHz",
                scale=alt.Scale(zero=False, nice=False, padding=12),
                axis=alt.Axis(format="d", tickCount=6),
            ),
            y=alt.Y("ratio:Q", title=title, scale=alt.Scale(zero=False)),
            color=memory,
        )
    )


def surface(title: str) -> Any:
    """Return a line and a band for each memory clock. Measured points are large, and the advice is ringed."""
    base = _by_clocks(title)
    band = base.mark_area(opacity=0.18).encode(y=alt.Y("low:Q", title=title), y2="high:Q")
    points = base.mark_circle(opacity=1).encode(
        size=alt.condition("datum.mark == 'predicted'", alt.value(18), alt.value(80)),
        tooltip=[*tips("memory:N"), alt.Tooltip("core:Q"), *tips("ratio:Q", "low:Q", "high:Q", "mark:N")],
    )
    ring = base.transform_filter("datum.mark == 'advised'").mark_point(size=260, strokeWidth=2.5, opacity=1)
    return band + base.mark_line() + points + ring.encode(color=alt.value(ORANGE))


def curves(title: str) -> Any:
    """Return a line for each program and memory clock."""
    return (
        _by_clocks(title)
        .mark_line(strokeWidth=1, opacity=0.45)
        .encode(detail="program:N", tooltip=tips("program:N", "memory:N"))
    )


def spread(rows: int) -> Any:
    """Return a point for each program and kind of evidence."""
    return (
        chart(26 * rows)
        .mark_circle(color=BLUE, opacity=0.55, size=45)
        .encode(
            x=alt.X("error:Q", title="energy error, %", axis=alt.Axis(tickCount=5)),
            y=alt.Y("evidence:N", title=None, sort=None),
            tooltip=tips("program:N", "error:Q"),
        )
    )
