"""How a PyTorch network with random weights becomes an ONNX file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from manifest import Entry, Shapes
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

Rewrite = Callable[[Path, Shapes], None]


@dataclass(frozen=True)
class Recipe:
    """A network, its input shapes and its route to ONNX. Inputs named *_ids or *_mask are integers."""

    name: str
    family: str
    build: Callable[[], nn.Module]
    inputs: Shapes
    exporter: Literal["torchscript", "dynamo"] = "torchscript"
    opset: int | None = None  # None: 17 for TorchScript, the exporter's default for dynamo.
    free_axes: Mapping[int, str] = field(default_factory=dict)  # The same for every input.
    functions: frozenset[type[nn.Module]] = frozenset()  # Modules to keep as local functions.
    rewrite: Rewrite | None = None  # Changes the exported file in place.

    def write(self, path: Path) -> Entry:
        """Export to `path` and return the manifest's row."""
        torch.manual_seed(0)
        torch.backends.mha.set_fastpath_enabled(False)  # Neither traceable nor counted.
        network = self.build().eval().requires_grad_(False)
        _perturb_constants(network)
        example = tuple(_example(name, shape) for name, shape in self.inputs.items())
        macs = _count_macs(network, example)
        if self.exporter == "dynamo":
            self._export_dynamo(network, example, path)
        else:
            self._export_torchscript(network, example, path)
        if self.rewrite:
            self.rewrite(path, self.inputs)
        return Entry(self.name, path.name, self.family, self.exporter, self.inputs, macs)

    def _export_dynamo(self, network: nn.Module, example: tuple, path: Path) -> None:
        free = None
        if self.free_axes:
            free = torch.export.ShapesCollection()
            for tensor in example:
                free[tensor] = dict.fromkeys(self.free_axes, torch.export.Dim.DYNAMIC)
            free = free.dynamic_shapes(network, example)
        program = torch.onnx.export(
            network,
            example,
            dynamo=True,
            opset_version=self.opset,
            input_names=list(self.inputs),
            dynamic_shapes=free,
            verbose=False,
        )
        if self.free_axes:
            inputs = program.model.graph.inputs
            program.rename_axes({x.shape[i]: name for x in inputs for i, name in self.free_axes.items()})
        program.save(path, external_data=False)

    def _export_torchscript(self, network: nn.Module, example: tuple, path: Path) -> None:
        torch.onnx.export(
            network,
            example,
            str(path),
            dynamo=False,
            opset_version=self.opset or 17,
            input_names=list(self.inputs),
            dynamic_axes={name: dict(self.free_axes) for name in self.inputs} if self.free_axes else None,
            export_modules_as_functions=set(self.functions) or False,
        )


class OneOutput(nn.Module):
    """Give a network with keyword inputs and a dictionary of outputs a plain signature."""

    def __init__(self, network: nn.Module, keywords: list[str], output: str):
        super().__init__()
        self.network, self.keywords, self.output = network, keywords, output

    def forward(self, *inputs):
        return self.network(**dict(zip(self.keywords, inputs, strict=True)))[self.output]


def _example(name: str, shape: list[int]) -> torch.Tensor:
    if name.endswith("_mask"):
        return torch.ones(shape, dtype=torch.int64)
    if name.endswith("_ids"):
        return torch.randint(0, 100, shape)
    return torch.randn(shape)


def _perturb_constants(network: nn.Module) -> None:
    """Exporters drop or merge all-zero and all-one weights, which a trained network does not have."""
    for parameter in network.parameters():
        if parameter.min() == parameter.max():
            parameter.add_(0.05 * torch.randn_like(parameter))


def _count_macs(network: nn.Module, example: tuple) -> int | None:
    # The counter cannot see inside the fused attention and oneDNN recurrent kernels.
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.backends.mkldnn.flags(enabled=False),
        FlopCounterMode(display=False) as counter,
    ):
        network(*example)
    return counter.get_total_flops() // 2 or None
