"""The built-in layer tables."""

from typing import Any


def _conv(at: int, inputs: int, outputs: int, taps: int, **more: Any) -> dict[str, Any]:
    dims = {"K": outputs, "C": inputs, "FY": taps, "FX": taps}
    return {"id": at, "op": "conv", "inputs": [at - 1], "dims": dims, **more}


def _denoiser() -> dict[str, Any]:
    """A residual network on 360p video: large maps and few weights, where fusion gains most."""
    same = {"padding_yx": [1, 1]}
    layers = [
        _conv(0, 3, 32, 3, name="head", **same),
        _conv(1, 32, 16, 1, name="narrow"),
        _conv(2, 16, 16, 3, name="mix", **same),
        _conv(3, 16, 32, 3, name="widen", **same),
        {"id": 4, "name": "residual", "op": "add", "inputs": [0, 3], "dims": {"G": 32}},
        _conv(5, 32, 3, 3, name="tail", **same),
    ]
    layers[-1]["dims"] |= {"OY": 360, "OX": 640}
    return {"input": {"channels": 3}, "layers": layers}


def _spotter() -> dict[str, Any]:
    """A keyword spotter on a spectrogram. Its rows are time."""
    layers = []
    for at, (inputs, outputs) in enumerate(((1, 32), (32, 64), (64, 96))):
        dims = {"G": outputs, "FY": 2, "FX": 2}
        layers.append(_conv(2 * at, inputs, outputs, 3, name=f"conv{at + 1}"))
        layers.append(
            {"id": 2 * at + 1, "name": f"pool{at + 1}", "op": "pool", "inputs": [2 * at], "dims": dims}
            | {"stride_yx": [2, 2]}
        )
    layers[-1]["dims"] |= {"OY": 4, "OX": 4}
    return {"input": {"channels": 1}, "layers": layers}


TABLES = {"denoiser": _denoiser, "spotter": _spotter}
