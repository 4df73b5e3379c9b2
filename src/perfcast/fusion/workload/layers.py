"""A network of the layers that an array of MAC units can run."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from perfcast.fusion.mapping.nest import Bits

MOST_LAYERS = 2000
LONGEST_SIDE = 2**20
MOST_MACS = 2**53
"""Of one layer: up to here the tables of floats count exactly."""
Y, X = 0, 1
AxisRequests: TypeAlias = Mapping[str, tuple[str, int]]
"""For some axes of an array, the dimension to unroll and how far."""


class Window(NamedTuple):
    """How a layer slides over an input along one axis. Negative padding crops."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def span(self, outputs: int) -> int:
        """Return the positions from the first tap of `outputs` windows to the last, padding included."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


class Edge(Struct, frozen=True):
    """One input of a layer. `source` is a layer's position, or -1, -2... for a map that lies in DRAM."""

    source: int
    windows: tuple[Window, Window] = (Window(), Window())


class FeatureMap(Struct, frozen=True):
    """A tensor of activations. `planes` is the batch times the channels."""

    planes: int
    size: tuple[int, int]
    """Rows, and columns."""
    bits: int


class Layer(Struct, frozen=True):
    """One layer, with any activation folded in."""

    id: int
    name: str
    op: str
    dims: Mapping[str, int]
    edges: tuple[Edge, ...]
    bits: Bits
    leaves: bool = False
    """Whether its output must reach DRAM: it ends the network, or something not costed reads it."""

    def count(self, *dims: str) -> int:
        """Return the product of these dimensions."""
        return prod(self.dims.get(dim, 1) for dim in dims)

    @property
    def output(self) -> FeatureMap:
        return FeatureMap(self.count("B", "G", "K"), (self.count("OY"), self.count("OX")), self.bits.output)

    @property
    def input_planes(self) -> int:
        return self.count("B", "G", "C")

    @property
    def weight_bits(self) -> int:
        return 0 if self.op in ("pool", "add") else self.count("G", "K", "C", "FY", "FX") * self.bits.weight


class NotCosted(Struct, frozen=True):
    """An operator that the model has no cost for."""

    name: str
    op: str


class Workload(Struct, frozen=True):
    """Layers in an order in which they can run."""

    name: str
    layers: tuple[Layer, ...]
    inputs: Mapping[int, FeatureMap]
    unrollings: Mapping[str, Mapping[int, AxisRequests]] = {}
    """By the name of a design or its family, and then by layer id."""
    not_costed: tuple[NotCosted, ...] = ()
    notices: tuple[str, ...] = ()

    def feature_map(self, source: int) -> FeatureMap:
        """Return the tensor that an edge from `source` reads."""
        return self.inputs[source] if source < 0 else self.layers[source].output
