"""The file that holds a device or a trained model: safetensors, with a JSON manifest and a checksum."""

import os
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, open_regular

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

LIMIT_BYTES = 500_000_000


def _checksum(manifest: str, arrays: Arrays) -> str:
    value = zlib.crc32(manifest.encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), value)
        value = zlib.crc32(array.tobytes(), value)
    return f"{value:08x}"


def encode_model_file(kind: str, version: int, manifest: msgspec.Struct, arrays: Arrays) -> bytes:
    """Return the bytes of a file of this `kind`, in this `version` of its format."""
    text = msgspec.json.encode(manifest, order="deterministic").decode()
    metadata = {
        "kind": kind,
        "format_version": str(version),
        "manifest": text,
        "crc32": _checksum(text, arrays),
    }
    return safetensors.numpy.save({name: np.ascontiguousarray(a) for name, a in arrays.items()}, metadata)


def damaged(path: StrPath, kind: str, why: object) -> InputError:
    """Return the error for a file that cannot be used."""
    return InputError(
        f"{path}: this {kind} file is damaged, or it is not one ({why}). Copy it again, or make a new one."
    )


def read_model_file(path: StrPath, kind: str, version: int, manifest_type: Any) -> tuple[Any, Arrays]:
    """Return the manifest and arrays of a file of this `kind` whose format is no newer than `version`."""
    with open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > LIMIT_BYTES:
            raise damaged(path, kind, "it is over the limit of 500 MB")
        data = file.read()
    try:
        arrays = safetensors.numpy.load(data)
        header = msgspec.json.decode(data[8 : 8 + int.from_bytes(data[:8], "little")])
        metadata = header.get("__metadata__") or {}
        if metadata.get("kind") != kind:
            raise ValueError(f"it holds {metadata.get('kind', 'other data')}")
        if (found := int(metadata["format_version"])) > version:
            raise InputError(
                f"{path}: this {kind} file has format {found}, "
                f"and this perfcast reads up to {version}. Upgrade perfcast."
            )
        if metadata["crc32"] != _checksum(metadata["manifest"], arrays):
            raise ValueError("its checksum does not match")
        return msgspec.json.decode(metadata["manifest"], type=manifest_type), arrays
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, msgspec.MsgspecError) as error:
        raise damaged(path, kind, error) from None
    except RecursionError:
        raise damaged(path, kind, "its manifest is nested too deeply") from None
