"""Named things, as bars."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from perfcast.report.charts.style import BLUE, GREEN, GREY, ON_TOP, ORANGE, chart


def named(
    name: str,
    value: str,
    title: str,
    count: int,
    series: str | None = None,
    order: Sequence[str] = (),
    side_by_side: bool = False,
    also: Sequence[str] = (),
) -> Any:
    """Return a bar of the field `value` for each of `count` values of `name`, in the order of the rows.

    With a `series`, whose values come in this `order`, the bars are stacked or `side_by_side`. The fields
    in `also` join the tooltip.
    """
    shown = [alt.Tooltip(f"{field}:N") for field in (name, series, *also) if field]
    ticks = alt.Axis(tickCount=5, labelExpr="format(datum.value, datum.value < 1e4 ? '~r' : '~s')")
    bars = (
        chart(50 + count * (14 * len(order) if side_by_side else 22))
        .mark_bar(color=BLUE)
        .encode(
            x=alt.X(f"{value}:Q", title=title, axis=ticks),
            y=alt.Y(f"{name}:N", title=None, sort=None, axis=alt.Axis(labelLimit=190)),
            tooltip=[*shown, alt.Tooltip(f"{value}:Q", title=title, format=",.4~r")],
        )
    )
    if series is None:
        return bars
    colors = alt.Scale(domain=list(order), range=[BLUE, ORANGE, GREEN, GREY])
    bars = bars.encode(color=alt.Color(f"{series}:N", title=None, scale=colors, legend=ON_TOP))
    if side_by_side:
        return bars.encode(yOffset=alt.YOffset(f"{series}:N", sort=list(order)))
    return bars.transform_calculate(place=f"indexof(domain('color'), datum.{series})").encode(order="place:Q")
