"""The five designs of the DeFiNES paper (Mei et al., HPCA 2023), and their depth-first variants.

They are research approximations with 1,024 MACs each, not vendor data. Sizes follow the published
definitions even where a memory's name says otherwise.
"""

from msgspec import structs

from perfcast.fusion.hardware.accelerator import (
    DIRECTIONS,
    FROM_HIGH,
    INPUTS,
    OUTPUTS,
    READS,
    TO_LOW,
    WEIGHTS,
    Accelerator,
    Memory,
    Port,
)

_KIB = 8192
_MAC_PJ = 0.04
_I, _W, _O, _IO = (INPUTS,), (WEIGHTS,), (OUTPUTS,), (INPUTS, OUTPUTS)
_WHOLE_ARRAY = ("*",)
_KINDS = {True: "read", False: "write"}


def _traffic(operands: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(one, way) for one in operands for way in (DIRECTIONS if one == OUTPUTS else (TO_LOW, FROM_HIGH))]


def _register(name: str, operand: str, bits: int, read_pj: float, write_pj: float, *axes: str) -> Memory:
    width = 16 if operand == OUTPUTS else 8
    ports = tuple(
        Port(f"{_KINDS[way in READS][0]}_port_{at}", _KINDS[way in READS], width, width, ((operand, way),))
        for at, (_, way) in enumerate(_traffic((operand,)), 1)
    )
    return Memory(name, bits, read_pj, write_pj, 1, (operand,), axes, ports)


def _sram(name: str, holds: tuple[str, ...], kib: int, width: int, read_pj: float, write_pj: float) -> Memory:
    ports = tuple(
        Port(
            f"{kind[0]}_port_1",
            kind,
            64,
            width,
            (*(p for p in _traffic(holds) if _KINDS[p[1] in READS] == kind),),
        )
        for kind in _KINDS.values()
    )
    return Memory(name, kib * _KIB, read_pj, write_pj, 1, holds, _WHOLE_ARRAY, ports)


def _design(name: str, sizes: tuple[int, ...], *on_chip: Memory) -> Accelerator:
    axes = tuple(f"D{at}" for at in range(1, len(sizes) + 1))
    everything = (INPUTS, WEIGHTS, OUTPUTS)
    bus = Port("rw_port_1", "read_write", 64, 64, tuple(_traffic(everything)))
    memories = tuple(
        structs.replace(memory, served_axes=axes) if memory.served_axes == _WHOLE_ARRAY else memory
        for memory in (*on_chip, Memory("dram", 10**10, 700.0, 750.0, 1, everything, axes, (bus,)))
    )
    return Accelerator(name, _MAC_PJ, tuple(zip(axes, sizes, strict=True)), memories)


_REGISTERS = (
    _register("rf_1B", WEIGHTS, 8, 0.01, 0.01, "D3", "D4"),
    _register("rf_2B", OUTPUTS, 16, 0.02, 0.02, "D2"),
)
_MEGA_W = _sram("sram_1MB_W", _W, 1024, 1024, 208.08, 189.2)
_MEGA_A = _sram("sram_1MB_A", _IO, 1024, 1024, 208.08, 189.2)
_TWO_MEGA = _sram("sram_2MB", _IO, 2048, 2048, 416.16, 378.4)
_TPU_SUMS = _register("rf_1KB", OUTPUTS, 16, 0.54, 0.6, "D2")
_TESLA_LOW = (
    _register("rf_1B", WEIGHTS, 8, 0.01, 0.01, "D2", "D3"),
    _register("rf_4B", OUTPUTS, 32, 0.022, 0.022),
    _sram("sram_1KB_I", _I, 1, 256, 4.78, 5.59),
    _sram("sram_1KB_W", _W, 1, 256, 4.78, 5.59),
)


def _ascend(name: str, first: tuple[str, ...], second: tuple[str, ...]) -> Accelerator:
    return _design(
        name,
        (16, 16, 2, 2),
        *_REGISTERS,
        _sram("sram_64KB_W", _W, 8, 2048, 50.16, 108.0),
        _sram("sram_64KB_I", first, 8, 512, 26.56, 30.72),
        _sram("sram_256KB_O", second, 256, 2048, 123.2, 212.8),
        _sram("sram_1MB_W", _W, 1024, 4096, 465.6, 825.6),
        _sram("sram_1MB_A", _IO, 1024, 4096, 465.6, 825.6),
    )


PRESETS = (
    _design(
        "Meta_prototype",
        (32, 2, 4, 4),
        *_REGISTERS,
        _sram("sram_64KB", _W, 64, 512, 26.56, 30.8),
        _MEGA_W,
        _sram("sram_32KB", _I, 32, 256, 13.28, 15.4),
        _MEGA_A,
    ),
    _design(
        "Meta_prototype_DF",
        (32, 2, 4, 4),
        *_REGISTERS,
        _sram("sram_32KB", _W, 32, 512, 17.2, 28.4),
        _MEGA_W,
        _sram("sram_64KB", _IO, 64, 512, 26.56, 30.8),
        _MEGA_A,
    ),
    _design("TPU_like", (32, 32), _register("rf_128B", WEIGHTS, 1024, 0.095, 0.095), _TPU_SUMS, _TWO_MEGA),
    _design(
        "TPU_like_DF",
        (32, 32),
        _register("rf_64B", WEIGHTS, 512, 0.053, 0.053),
        _TPU_SUMS,
        _sram("sram_64KB_A", _IO, 64, 2048, 36.96, 94.88),
        _MEGA_W,
        _MEGA_A,
    ),
    _design(
        "Edge_TPU_like", (8, 8, 4, 4), *_REGISTERS, _sram("sram_32KB", _W, 32, 512, 22.9, 52.01), _TWO_MEGA
    ),
    _design(
        "Edge_TPU_like_DF",
        (8, 8, 4, 4),
        *_REGISTERS,
        _sram("sram_16KB_W", _W, 16, 512, 19.4, 33.9),
        _MEGA_W,
        _sram("sram_16KB_A", _IO, 16, 2048, 27.2, 40.32),
        _MEGA_A,
    ),
    _ascend("Ascend_like", _I, _O),
    _ascend("Ascend_like_DF", _IO, _IO),
    _design("Tesla_NPU_like", (32, 8, 4), *_TESLA_LOW, _MEGA_W, _MEGA_A),
    _design(
        "Tesla_NPU_like_DF",
        (32, 8, 4),
        *_TESLA_LOW,
        _sram("sram_64KB_W", _W, 128, 1024, 34.4, 56.56),
        _sram("sram_64KB_A", _IO, 128, 1024, 34.4, 56.56),
        _MEGA_W,
        _sram("sram_896KB_A", _IO, 896, 896, 182.07, 189.2),
    ),
)


def plain_name(name: str) -> str:
    """Return `name` without the case and punctuation that people type in several ways."""
    return name.strip().lower().replace("-", "_")


def preset(name: str) -> Accelerator | None:
    """Return the built-in design called `name`, if there is one."""
    return next((design for design in PRESETS if plain_name(design.name) == plain_name(name)), None)
