"""gpuPTXModel's nine-digit instruction codes. Every quirk of its parser that we keep is in this file.

The published training sequences carry those quirks, so new PTX must carry them too, or a model trained on
them would be shown a language that it never saw. `summary` counts correctly and uses none of this.
"""

import re
from collections import deque
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from perfcast.dvfs.ptx.module import Instruction, Module

Codes: TypeAlias = NDArray[np.int64]

# The positions in these three lists are part of the file format.
_LISTED = """
add sub mul mad mul24 mad24 sad div rem abs neg min max popc clz bfind fns brev bfe bfi dp4a dp2a add.cc
addc sub.cc subc mad.cc madc testp copysign fma rcp sqrt rsqrt sin cos lg2 ex2 selp slct set setp and or xor
not cnot lop3 shf shl shr mov shfl prmt ld ldu st prefetch prefetchu isspacep cvta cvt suld sust sured suq
bra call ret exit bar bar.warp.sync membar atom red vote match.sync activemask vadd vadd2 vadd4 vsub vsub2
vsub4 vmad vavrg2 vavrg4 vabsdiff vabsdiff2 vabsdiff4 vmin vmin2 vmin4 vmax vmax2 vmax4 vshl vshr vset vset2
vset4
"""
MNEMONICS = tuple(_LISTED.split())
SPACES = ("", "reg", "sreg", "const", "global", "local", "param", "shared", "tex")
_INTEGERS = [f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64)]
TYPES = ("", *_INTEGERS, "f16x2", "f16", "f32", "f64", "pred")
FIELD_SIZES = (len(MNEMONICS), len(SPACES), len(TYPES), 10, 10, 4)
"""Mnemonic, state space, type, operands, distance to the producer, kind of producer."""

_PLACES = np.array([10**6, 10**5, 10**3, 100, 10, 1])
_HISTORY = 9
_ADDRESS = re.compile(r"\[([^\[\]]*+)\]")
_VECTOR = re.compile(r"\{([^{}]*+)\}")


def fields(codes: Codes) -> Codes:
    """Return the six fields of each code, one code to a row."""
    return np.asarray(codes[:, None] // _PLACES % np.array([1000, 10, 100, 10, 10, 10]))


def readable(codes: Codes) -> list[str]:
    """Return `opcode[.space][.type]` for each code."""
    return [
        ".".join(filter(None, (MNEMONICS[mnemonic], SPACES[space], TYPES[kind])))
        for mnemonic, space, kind in fields(codes)[:, :3].tolist()
    ]


def encode_kernels(module: Module) -> dict[str, Codes]:
    """Return each kernel's codes. A device function follows the first kernel that reaches it."""
    history: deque[tuple[str, int]] = deque(maxlen=_HISTORY)  # quirk: it is not cleared between kernels
    encoded = {function.name: _encode(function.body, history) for function in module.functions}
    unused = {function.name: function for function in module.functions if function.kind == "device"}
    kernels = {}
    for kernel in module.functions:
        if kernel.kind == "kernel":
            reached = [kernel]
            for function in reached:
                reached += [unused.pop(name) for name in function.callees() if name in unused]
            kernels[kernel.name] = np.concatenate([encoded[function.name] for function in reached])
    return kernels


def _encode(body: Sequence[Instruction], history: deque[tuple[str, int]]) -> Codes:
    codes = []
    prefixes = {opcode: _prefix(opcode) for opcode in {one.opcode for one in body}}
    for one in body:
        prefix = prefixes[one.opcode]
        # Quirk: guarded instructions, those without operands and unlisted opcodes are dropped.
        if prefix is None or one.guard or not one.operands:
            continue
        text = one.operands.partition("\n")[0] if one.opcode.startswith("call") else one.operands
        sources, results = _operands(one.mnemonic, text)
        distance, producer = next(
            ((at, kind) for at, (name, kind) in enumerate(history, 1) if name in sources), (0, 0)
        )
        codes.append(prefix * 1000 + min(text.count(",") + 1, 9) * 100 + distance * 10 + producer)
        # Quirk: the mark that was meant for loads from shared memory falls on loads of parameters.
        kind = 0 if one.mnemonic != "ld" else 2 if SPACES[prefix // 100 % 10] == "param" else 1
        history.extendleft((name, kind) for name in results)
    return np.array(codes, np.int64)


def _prefix(opcode: str) -> int | None:
    mnemonic, *modifiers = (part.partition("::")[0] for part in opcode.split("."))
    if mnemonic not in MNEMONICS:
        return None
    space = next((SPACES.index(name) for name in modifiers[:-1] if name in SPACES), 0)
    kind = TYPES.index(modifiers[-1]) if modifiers and modifiers[-1] in TYPES else 0
    return MNEMONICS.index(mnemonic) * 1000 + space * 100 + kind


def _operands(mnemonic: str, text: str) -> tuple[list[str], list[str]]:
    """Return what counts as read and as written. Quirk: `[%rd1+4]` never matches a register."""
    parts = [part.strip() for part in text.split(",")]
    if mnemonic not in ("ld", "st"):
        # Quirks: a label or a barrier's number counts as written; without spaces, so does a result as read.
        return (parts[:2] if len(text.split()) < len(parts) else parts[1:]), parts[:1]
    address, vector = _ADDRESS.findall(text)[:1], _VECTOR.search(text)
    listed = [name.strip() for name in vector[1].split(",")] if vector else None
    return (address + (listed or parts[1:2]), []) if mnemonic == "st" else (address, listed or parts[:1])
