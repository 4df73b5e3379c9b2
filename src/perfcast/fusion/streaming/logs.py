"""Writes ACCO's five reports, in its layouts."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from perfcast.core.files import StrPath, make_folder, replacing
from perfcast.fusion.results import JOULES_PER_PJ
from perfcast.fusion.streaming.results import Delta, Phase, Stream, Substack

_COPY = "DataCopyLayer_datamovement_b4_"
_COSTS = (
    "energy",
    "offload_energy_delta",
    "reload_energy_delta",
    "latency",
    "offload_latency_delta",
    "reload_latency_delta",
)
_SIZES = ("data_offload", "data_reload")
_BY_KIND = (
    "energy",
    "latency",
    "offload_energy_delta",
    "offload_latency_delta",
    "reload_energy_delta",
    "reload_latency_delta",
)
_TOTALS = (
    "latency",
    "energy",
    "offload_latency_delta",
    "offload_energy_delta",
    "reload_latency_delta",
    "reload_energy_delta",
)


def write_logs(result: Stream, folder: StrPath) -> tuple[Path, ...]:
    """Write five reports for each tile under `folder`, and return their paths. Only those are replaced."""
    name = re.sub(r"[^\w.+-]", "_", result.workload).lstrip(".")
    own = make_folder(Path(folder) / f"{name}_dil-{result.dilation or -1}_fr-{result.frames}")
    texts = {}
    for x, y in dict.fromkeys((one.tile_x, one.tile_y) for one in result.substacks):
        prefix = f"{x}_{y}_{result.overlap != 'recompute'}_{result.overlap == 'cache-xy'}"
        reports = [_reports(one) for one in result.substacks if (one.tile_x, one.tile_y) == (x, y)]
        for suffix in reports[0]:
            texts[own / f"{prefix}{suffix}.log"] = "".join(
                f"{line}\n" for report in reports for line in report[suffix]
            )
    with ExitStack() as written:  # none takes its place until all are on disk
        for path, text in texts.items():
            written.enter_context(replacing(path, overwrite=True)).write_text(text, "utf-8")
    return tuple(texts)


def _lists(phase: Phase) -> dict[str, list[int]]:
    """Return each quantity by step, in pJ, cycles and bytes, with fractions cut off as ACCO cuts them."""
    steps = len(phase.step_cycles)
    offloads = [*[Delta()] * (steps - 1), phase.offload]
    reloads = [*phase.input_reloads, *[Delta()] * (steps - len(phase.input_reloads))]
    found: dict[str, Iterable[float]] = {
        "energy": [energy_j / JOULES_PER_PJ for energy_j in phase.step_energy_j],
        "latency": phase.step_cycles,
    }
    for side, deltas in (("offload", offloads), ("reload", reloads)):
        found[f"{side}_energy_delta"] = [delta.energy_j / JOULES_PER_PJ for delta in deltas]
        found[f"{side}_latency_delta"] = [delta.latency_cycles for delta in deltas]
        found[f"data_{side}"] = [delta.size_bytes for delta in deltas]
    return {key: [int(round(value, 4)) for value in values] for key, values in found.items()}


def _step_names(substack: Substack) -> list[str]:
    count = len(substack.frame.input_reloads)
    inputs = (
        ["-1"]
        if substack.cut_before is None and count == 1
        else [f"substack_input_layer_{at}" for at in range(count)]
    )
    layers = [f"{copy}LayerNode_{layer}" for layer in substack.layers for copy in (_COPY, "")]
    return [*(f"{_COPY}InputLayerNode_{name}" for name in inputs), *layers]


def _reports(substack: Substack) -> dict[str, list[str]]:
    span, names = f"{substack.cut_before},{substack.cut_after}", _step_names(substack)
    frame, rows = (
        _lists(substack.frame),
        {"stable": _lists(substack.stable), "rampup": _lists(substack.ramp_up)},
    )

    def line(values: Sequence[object]) -> str:
        return ",".join(map(str, (span, *values)))

    summary = [sum(lists[key]) for lists in rows.values() for key in _BY_KIND]
    summary += [sum(lists[key]) for key in _SIZES for lists in rows.values()]
    return {
        "": [
            *(
                f"[{span}]-{key}_per_layer_{row}: {lists[key]}"
                for row, lists in rows.items()
                for key in _COSTS
            ),
            *(f"[{span}]-{key}_list_{row}: {lists[key]}" for key in _SIZES for row, lists in rows.items()),
        ],
        "_frame_total": [line([*(sum(frame[key]) for key in (*_TOTALS, *_SIZES)), ""])],
        "_frame_summary": [*(line(frame[key]) for key in (*_COSTS[3:], *_COSTS[:3], *_SIZES)), line(names)],
        "_layer_summary": [line(summary)],
        "_helper": [f"[{span}]-layer_name_list: ", str(names)],
    }
