"""A program's kernels as a few numbers."""

from collections.abc import Sequence

import numpy as np

from perfcast.dvfs.ptx.codes import MNEMONICS, SPACES, TYPES, Codes, fields
from perfcast.learn.linear import Floats

FEATURE_COUNT = 16
TRAFFIC_FEATURES = 4
"""The first so many describe length and memory traffic; the rest, arithmetic and dependencies."""


def ptx_features(kernels: Sequence[Codes]) -> Floats:
    """Return the length, then the root of each kind of instruction's share. All lie near 0 to 1."""
    mnemonic, space, kind, _, distance, producer = fields(np.concatenate(kernels)).T

    def among(values: Codes, listed: Sequence[str], *names: str) -> Floats:
        return np.isin(values, [listed.index(name) for name in names]).astype(float)

    def between(first: str, last: str) -> Floats:
        return among(mnemonic, MNEMONICS, *MNEMONICS[MNEMONICS.index(first) : MNEMONICS.index(last) + 1])

    loads, stores = among(mnemonic, MNEMONICS, "ld", "ldu"), among(mnemonic, MNEMONICS, "st")
    is_global, arithmetic = among(space, SPACES, "", "global"), between("add", "fma")
    shares = [
        loads * is_global,
        stores * is_global,
        (loads + stores) * among(space, SPACES, "shared"),
        (loads + stores) * among(space, SPACES, "const", "local"),
        loads * among(space, SPACES, "param"),
        arithmetic * among(kind, TYPES, "f32"),
        arithmetic * among(kind, TYPES, "f64"),
        arithmetic * (kind < TYPES.index("f16x2")),
        between("rcp", "ex2"),
        between("and", "shr"),
        among(mnemonic, MNEMONICS, "mov", "cvt", "cvta"),
        among(mnemonic, MNEMONICS, "setp", "selp", "bra", "bar"),
        distance == 1,
        distance == 0,
        producer == 1,
    ]
    return np.array([np.log(len(mnemonic) / len(kernels)) / 8, *(np.sqrt(np.mean(one)) for one in shares)])
