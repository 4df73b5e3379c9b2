"""The best depth-first schedule on an accelerator."""

from typing import TYPE_CHECKING

from perfcast.core.lazy import lazy_exports

if TYPE_CHECKING:
    from perfcast.fusion.costing import cost
    from perfcast.fusion.hardware.loading import load_hardware, presets
    from perfcast.fusion.searching.best import search
    from perfcast.fusion.streaming.logs import write_logs
    from perfcast.fusion.streaming.study import stream
    from perfcast.fusion.sweeping import sweep
    from perfcast.fusion.workload.loading import load_workload

__all__ = ["cost", "load_hardware", "load_workload", "presets", "search", "stream", "sweep", "write_logs"]
__getattr__ = lazy_exports(
    __name__,
    {
        "cost": "costing",
        "load_hardware": "hardware.loading",
        "load_workload": "workload.loading",
        "presets": "hardware.loading",
        "search": "searching.best",
        "stream": "streaming.study",
        "sweep": "sweeping",
        "write_logs": "streaming.logs",
    },
)
