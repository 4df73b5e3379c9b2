"""What a device is, in the terms that a user compares devices by."""

from msgspec import Struct

from perfcast.core.batch import Failure, map_items
from perfcast.core.values import Roofline
from perfcast.latency.catalog import DeviceLike, built_in, load_device, stored_names
from perfcast.latency.device import AnyDevice, Calibration, TableDevice
from perfcast.learn.scores import Scores
from perfcast.measure.machine import Machine
from perfcast.measure.runtime import Runtime


class Overview(Struct, frozen=True, tag="onnxruntime", tag_field="source"):
    """A calibrated device. A check sets `slowdown`: the reference's time now over its time then."""

    name: str
    path: str | None
    this_machine: bool
    machine: Machine
    runtime: Runtime
    calibration: Calibration
    roofline: Roofline
    channel_block: int
    fusions: tuple[str, ...]
    refined_kernels: int
    slowdown: float | None = None


class LearntTime(Struct, frozen=True):
    """One model of a device that comes from tables. A data sheet's is scored on GPUs left out of its fit."""

    layer: str
    target: str
    training: bool
    model: str
    rows: int
    held_out: Scores | None


class TableOverview(Struct, frozen=True, tag="tables", tag_field="source"):
    """A device from tables, or from a data sheet if it is not `measured`."""

    name: str
    path: str | None
    hardware: str
    framework: str | None
    precision: str
    measured: bool
    credit: str
    roofline: Roofline
    models: tuple[LearntTime, ...]
    notices: tuple[str, ...]


class Catalog(Struct, frozen=True):
    """The kept devices, the built-in GPUs, and the kept files that could not be read."""

    devices: tuple[Overview | TableOverview, ...]
    built_in: tuple[Overview | TableOverview, ...]
    failures: tuple[Failure, ...]


def _table_overview(device: TableDevice) -> TableOverview:
    manifest = device.manifest
    return TableOverview(
        device.name,
        None if device.path is None else str(device.path),
        manifest.hardware or device.name,
        manifest.framework or None,
        "float32",
        not manifest.speedups,
        manifest.credit,
        manifest.roofline,
        tuple(
            LearntTime(m.layer, m.target, m.training, m.method, m.rows, m.held_out) for m in manifest.models
        ),
        manifest.notes,
    )


def overview(device: AnyDevice) -> Overview | TableOverview:
    """Return the overview of `device`."""
    if isinstance(device, TableDevice):
        return _table_overview(device)
    manifest = device.manifest
    return Overview(
        device.name,
        None if device.path is None else str(device.path),
        manifest.machine == Machine.here(),
        manifest.machine,
        manifest.runtime,
        manifest.calibration,
        manifest.costs.roofline,
        manifest.facts.channel_block,
        tuple(sorted(manifest.facts.fusions)),
        len(manifest.refined),
    )


def devices() -> Catalog:
    """Return the devices that have names."""
    named: list[DeviceLike] = [*stored_names(), *built_in().values()]
    found, failed = map_items(load_device, named, strict=False)
    overviews = [overview(device) for device in found]
    count = len(overviews) - len(built_in())
    return Catalog(tuple(overviews[:count]), tuple(overviews[count:]), tuple(failed))
