"""Built-in examples. `kernels.ptx` is ours; the sweeps and runs are simulated, not measured."""

from pathlib import Path

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath


def is_example(path: StrPath, *names: str) -> bool:
    """Return whether `path` is `example:NAME`. An example that is not among `names` is refused."""
    if not isinstance(path, str) or not path.startswith("example:"):
        return False
    if path.removeprefix("example:") not in names:
        raise InputError(f"{path}: there is no such example here. Try example:{', example:'.join(names)}.")
    return True


def example_file(path: StrPath, name: str, file_name: str) -> Path:
    """Return `path`, or our own file if it is `example:<name>`."""
    return Path(__file__).with_name(file_name) if is_example(path, name) else Path(path)
