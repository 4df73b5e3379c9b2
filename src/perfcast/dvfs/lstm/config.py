"""The network's settings, and gpuPTXModel's files of them. The defaults are the published ones."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.dvfs.sweeps.headless import numbers, read_rows

Target: TypeAlias = Literal["time", "power", "energy"]

OPTIMISERS = ("adam", "sgd", "adagrad")
_WIDEST, _DEEPEST, _LARGEST_BATCH = 1024, 8, 256


def _check(rate: float, dropout: float, optimiser: str, layers: int, widths: tuple[int, ...]) -> None:
    faults = {
        f"the learning rate is {rate}, but must be above 0 and at most 10": not 0 < rate <= 10,
        f"the dropout is {dropout}, but must be from 0 to below 1": not 0 <= dropout < 1,
        f"the optimiser is {optimiser[:40]!r}, but must be Adam, SGD or Adagrad": optimiser not in OPTIMISERS,
        f"there are {layers} layers, but must be 1 to {_DEEPEST}": not 1 <= layers <= _DEEPEST,
        f"each size must be from 1 to {_WIDEST}": not all(1 <= width <= _WIDEST for width in widths),
    }
    if fault := next((text for text, applies in faults.items() if applies), None):
        raise ValueError(fault)


class Encoder(Struct, frozen=True):
    embedding: int = 15
    learning_rate: float = 0.005
    dropout: float = 0.0
    optimiser: str = "adam"
    layers: int = 2
    hidden: int = 50
    batch: int = 8

    def __post_init__(self) -> None:
        _check(self.learning_rate, self.dropout, self.optimiser, self.layers, (self.embedding, self.hidden))
        if not 1 <= self.batch <= _LARGEST_BATCH:
            raise ValueError(f"the batch is {self.batch}, but must be 1 to {_LARGEST_BATCH}")


class Head(Struct, frozen=True):
    learning_rate: float
    dropout: float
    optimiser: str
    widths: tuple[int, ...]

    def __post_init__(self) -> None:
        _check(self.learning_rate, self.dropout, self.optimiser, len(self.widths), self.widths)


class ConfigError(InputError, ValueError):
    """Also a ValueError, so that a model file with such settings counts as damaged."""


class LstmConfig(Struct, frozen=True):
    """A head that is None is turned off. `counters` also gives the heads the programs' counters."""

    encoder: Encoder = Encoder()
    time: Head | None = Head(0.001, 0.0, "sgd", (50, 70))
    power: Head | None = Head(0.005, 0.0, "sgd", (50, 70))
    energy: Head | None = Head(0.01, 0.0, "adam", (100, 70))
    counters: bool = False
    epochs: int = 20
    early_stopping: bool = True
    validation_share: float = 0.1
    seed: int = 40

    def __post_init__(self) -> None:
        if not self.heads():
            raise ConfigError("Every head of the LSTM is turned off. Keep time, power or energy.")
        if self.epochs < 1 or self.seed < 0 or not 0 <= self.validation_share <= 0.5:
            raise ConfigError(
                "The LSTM needs 1 epoch or more, a seed from 0, and a validation share of 0 to 50%."
            )

    def heads(self) -> Mapping[Target, Head]:
        named: dict[Target, Head | None] = {"time": self.time, "power": self.power, "energy": self.energy}
        return {name: head for name, head in named.items() if head is not None}


def _read(path: StrPath, word_at: int, whole_from: int) -> tuple[list[float], str, list[int]]:
    """Return the numbers before the optimiser, its name, and the whole numbers after it."""
    rows = [(where, [",".join(cells)]) for where, cells in read_rows(path, 10_000)]
    if len(rows) <= whole_from:
        raise InputError(
            f"{path}: it has only {len(rows)} values. See docs/dvfs.md for what each line holds."
        )
    values = [
        numbers(where, cells, 1, "a number")[0] for at, (where, cells) in enumerate(rows) if at != word_at
    ]
    for (where, cells), value in zip(rows[whole_from:], values[word_at:], strict=True):
        if not value.is_integer():
            raise InputError(f"{where}: {cells[0]!r} is not a whole number. Correct it.")
    return values[:word_at], rows[word_at][1][0].casefold(), [int(value) for value in values[word_at:]]


def read_encoder_config(path: StrPath) -> Encoder:
    """Return the settings in a file of embedding, rate, dropout, optimiser, layers, hidden size, batch."""
    (embedding, rate, dropout), optimiser, sizes = _read(path, 3, 4)
    try:
        if len(sizes) != 3 or not embedding.is_integer():
            raise ValueError("it should have seven lines, the first a whole number")
        return Encoder(int(embedding), rate, dropout, optimiser, *sizes)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Correct it.") from None


def read_head_config(path: StrPath) -> Head:
    """Return the settings in a file of rate, dropout, optimiser, the count of layers, and each width."""
    (rate, dropout), optimiser, (layers, *widths) = _read(path, 2, 3)
    try:
        if layers != len(widths):
            raise ValueError(f"it announces {layers} layers and gives the widths of {len(widths)}")
        return Head(rate, dropout, optimiser, tuple(widths))
    except ValueError as error:
        raise InputError(f"{path}: {error}. Correct it.") from None
