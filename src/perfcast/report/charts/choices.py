"""Charts of choices that trade one cost against another."""

from typing import Any

import altair as alt

from perfcast.report.charts.style import BLUE, GREEN, GREY, ORANGE, chart, tips, zoom


def trade_off(x_title: str, y_title: str, roles: list[str], log: bool = False) -> Any:
    """Return a point for each row (`x`, `y`, `label`, `role`), with a line through the Pareto front.

    `roles` names the chosen point, the front, the others and a baseline, in that order; the last two may
    be left out.
    """
    scale = alt.Scale(
        type="log" if log else "linear", zero=alt.Undefined if log else False, padding=16, nice=False
    )
    axis = alt.Axis(format="~g", tickCount=5)
    base = chart(300).encode(
        x=alt.X("x:Q", title=x_title, scale=scale, axis=axis),
        y=alt.Y("y:Q", title=y_title, scale=scale, axis=axis),
    )
    front = base.transform_filter(alt.FieldOneOfPredicate("role", roles[:2]))
    colors = alt.Scale(domain=list(roles), range=[ORANGE, BLUE, GREY, GREEN])
    sizes = alt.Scale(type="ordinal", domain=list(roles), range=[220, 70, 25, 140])
    points = base.mark_circle(opacity=0.85).encode(
        color=alt.Color("role:N", title=None, scale=colors, legend=alt.Legend(orient="top")),
        size=alt.Size("role:O", title=None, scale=sizes),
        tooltip=[
            *tips("label:N"),
            alt.Tooltip("x:Q", title=x_title, format=".4~r"),
            alt.Tooltip("y:Q", title=y_title, format=".4~r"),
        ],
    )
    line = front.mark_line(color=BLUE, interpolate="step-after", strokeWidth=1, clip=True)
    return line + points.add_params(zoom("x", "y"))
