"""Where PerfNet keeps each table."""

from pathlib import Path

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.latency.layers.schema import check_layer


class Layout(Struct, frozen=True):
    """The files of one layer type and one device, under a data folder."""

    root: Path
    layer: str
    device: str | None

    @classmethod
    def of(cls, path: StrPath, layer: str, device: str | None = None) -> "Layout":
        """Return the layout under `path`, which is the data folder or the project that holds `data/`."""
        check_layer(layer)
        if device is not None and (not device.strip() or any(slash in device for slash in "/\\")):
            raise InputError(f"{device!r} cannot be part of a file name. Name the device like 1080ti.")
        root = Path(path)
        nested = (root / "data" / "struct").is_dir() and not (root / "struct").is_dir()
        return cls(root / "data" if nested else root, layer, device)

    @property
    def _name(self) -> str:
        if self.device is None:
            raise InputError(f"The files in {self.root} are named for a device. Give --device, or the files.")
        return f"{self.layer}_{self.device}"

    @property
    def parameters(self) -> Path:
        return self.root / "struct" / f"{self.layer}_parameters.csv"

    @property
    def times(self) -> Path:
        return self.root / "time" / f"{self._name}.csv"

    @property
    def traces(self) -> Path:
        return self.root / "timeline_profile" / self._name

    @property
    def phases(self) -> Path:
        return self.root / "timeline_profile_csv" / self._name / f"{self._name}.csv"

    @property
    def combined(self) -> Path:
        return self.root / self._name / "all.csv"
