"""gpuPTXModel's files for one program: opcode counts, readable sequences and coded sequences."""

import re
from pathlib import Path

import numpy as np

from perfcast.core.documents import read_text
from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, check_writable, make_folder, write_atomically
from perfcast.core.table_writer import encode_rows
from perfcast.dvfs.ptx.codes import FIELD_SIZES, MNEMONICS, Codes, encode_kernels, fields, readable
from perfcast.dvfs.ptx.module import Module
from perfcast.dvfs.ptx.parser import MOST_STATEMENTS

_LIMIT_BYTES = 32_000_000
_SEQUENCE = re.compile(r"outputSequence(_kernel_depend|Readable_kernel)_([0-9]{1,9})\.csv")
_NOT_A_CODE = re.compile(r"^(?![ \t]*+[0-9]{0,9}+[ \t]*+$).+", re.MULTILINE)


def write_kernel_files(module: Module, folder: StrPath, *, overwrite: bool) -> None:
    """Write the three kinds of file, encoded as the published ones are."""
    kernels = encode_kernels(module)
    counts = [
        [name, *np.bincount(fields(codes)[:, 0], minlength=len(MNEMONICS)).tolist()]
        for name, codes in kernels.items()
    ]
    files = {"outputOccurrences_per_kernel.csv": encode_rows(counts)}
    for at, codes in enumerate(kernels.values()):
        files[f"outputSequenceReadable_kernel_{at}.csv"] = "".join(
            f"{one}\n" for one in readable(codes)
        ).encode()
        files[f"outputSequence_kernel_depend_{at}.csv"] = "".join(
            f"{one:09}\n" for one in codes.tolist()
        ).encode()
    target = make_folder(folder)
    stale = [path for path in target.iterdir() if _SEQUENCE.fullmatch(path.name) and path.name not in files]
    for path in (*(target / name for name in files), *stale):
        check_writable(path, overwrite=overwrite)
    for name, data in files.items():
        write_atomically(target / name, data, overwrite=overwrite)
    for path in stale:  # they would be read as further kernels of this program
        path.unlink()


def read_kernel_files(folder: Path) -> tuple[Codes, ...]:
    """Return the codes of every kernel in `folder` that has any, in the order of their numbers."""
    matches = (_SEQUENCE.fullmatch(path.name) for path in folder.iterdir())
    names = sorted((int(match[2]), match[0]) for match in matches if match and match[1] == "_kernel_depend")
    return tuple(codes for _, name in names if len(codes := _read_codes(folder / name)))


def _read_codes(path: Path) -> Codes:
    text = read_text(path, _LIMIT_BYTES)
    if text.count("\n") > MOST_STATEMENTS:
        raise InputError(
            f"{path}: it holds more than the limit of {MOST_STATEMENTS:,} codes. Split the kernel."
        )
    if wrong := _NOT_A_CODE.search(text):
        line = text.count("\n", 0, wrong.start()) + 1
        raise InputError(
            f"{path}, line {line}: {wrong[0][:40]!r} is not a nine-digit code. Parse the PTX again."
        )
    codes = np.array(list(map(int, text.split())), np.int64)
    if (unknown := (fields(codes) >= FIELD_SIZES).any(axis=1)).any():
        raise InputError(
            f"{path}: {codes[unknown][0]:09} is the code of no instruction. Parse the PTX again."
        )
    return codes
