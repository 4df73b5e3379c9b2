"""Prices a whole network with the models of single layers."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct, structs

from perfcast.core.errors import InputError
from perfcast.core.units import plural
from perfcast.core.values import Roofline, Work
from perfcast.latency import interval
from perfcast.latency.cost_model import Basis
from perfcast.latency.device import TableDevice
from perfcast.latency.kernels import Kernel, list_kernels
from perfcast.latency.result import PredictedKernel, Prediction, summarize
from perfcast.latency.rewrite import Facts
from perfcast.latency.tabular.layer_model import LayerModel
from perfcast.latency.tabular.phases import Recipe, recipe
from perfcast.latency.tabular.sizes import (
    FIELDS,
    OPTIMIZERS,
    TRAINING_PASSES,
    Layer,
    has_square_window,
    is_product,
    kernel_sizes,
    stack,
)
from perfcast.network.dtypes import BITS
from perfcast.network.graph import Graph, Node
from perfcast.network.shapes.products import GATES
from perfcast.network.work import VIEWS, work

# These make one operator again of what a framework runs as one and an exporter spells out.
_FRAMEWORK_OPERATORS = frozenset(
    {"matmul_bias", "merged_reshapes", "gelu", "layer_norm", "swish", "matmul_transpose"}
    | {"quantized_operators", "integer_matmul"}
)
_STRIDED_VIEWS = VIEWS | {"Split", "Slice"}
_LAUNCH_S = 5e-6
# The tables time layers alone; how they add up in a network is known less well than any one of them.
_FLOOR = 0.35
# Each doubling past a table's rows adds this much doubt, as a logarithm of a ratio.
_PER_DOUBLING = 0.1
_ROOFLINE_FACTORS = (0.7, 2.5)


class _Price(Struct):
    time_s: float
    basis: Basis
    layer: Layer | None = None
    spread: float = 0.0
    overreach: float = 1.0
    reason: str = ""
    before_s: float = 0.0
    after_s: float = 0.0


class _Pricer:
    """The models of one device for a forward pass, or for a training step with one optimizer."""

    def __init__(self, device: TableDevice, optimizer: str | None) -> None:
        self.device, self.manifest = device, device.manifest
        self.passes = 1 if optimizer is None else TRAINING_PASSES
        self.code = 0 if optimizer is None else OPTIMIZERS.index(optimizer) + 1
        self.models: dict[Layer, tuple[dict[str, LayerModel], Recipe]] = {}
        for layer in FIELDS:
            models = self.manifest.find(layer, bool(self.code))
            if (how := recipe(models, bool(self.code))) and self.code in models[how.each[0]].optimizers:
                self.models[layer] = models, how
        if not self.models:
            whole = [
                m for m in self.manifest.models if recipe(self.manifest.find(m.layer, m.training), m.training)
            ]
            learnt = {code for model in whole for code in model.optimizers}
            have = ", ".join(
                ["forward passes", *(f"training with {name}" for name in OPTIMIZERS)][c]
                for c in sorted(learnt)
            )
            wanted = f"a training step with {optimizer}" if optimizer else "a whole forward pass"
            raise InputError(
                f"{device.name}: its tables do not time {wanted} "
                f"(they hold {have or 'only some phases'}). Choose another device."
            )

    def facts(self) -> Facts:
        """Activations are part of a layer where its table's rows have them."""
        fusions = set(_FRAMEWORK_OPERATORS)
        for layer, (models, how) in self.models.items():
            if layer in ("convolution", "dense") and models[how.each[0]].constants.get("activation") != 0:
                fusions.add("conv_activation" if layer == "convolution" else "gemm_activation")
        return Facts(0, frozenset(fusions))

    def roofline(self, precision: str) -> Roofline:
        roofs = self.manifest.roofline
        return Roofline(
            roofs.operations_per_s * self.manifest.speedups.get(precision, 1.0), roofs.bytes_per_s
        )

    def work(self, node: Node) -> Work:
        return Work() if node.op in _STRIDED_VIEWS else work(node) * self.passes

    def prices(self, nodes: Sequence[Node]) -> list[_Price]:
        """Return the price of one run of each kernel."""
        prices = []
        groups: defaultdict[tuple[Layer, str], dict[tuple[float, ...], list[int]]] = defaultdict(dict)
        for at, node in enumerate(nodes):
            precision, done = _precision(node), self.work(node)
            launches = node.inputs[0].shape[node.attrs.get("layout", 0)] if node.op in GATES else 1
            prices.append(
                _Price(
                    max(self.roofline(precision).time_s(done), launches * _LAUNCH_S)
                    if done.moved_bytes
                    else 0.0,
                    "roofline",
                )
            )
            if found := kernel_sizes(node):
                # One product is a batch of one, so a table of batches can stand in for one of dense layers.
                layer = "bmm" if found[0] == "dense" and "dense" not in self.models else found[0]
                if layer in self.models:
                    groups[layer, precision].setdefault(found[1], []).append(at)
        for (layer, precision), members in groups.items():
            for places, price in zip(
                members.values(), self._learnt(layer, precision, list(members)), strict=True
            ):
                for at in places:
                    prices[at] = _checked(price, prices[at], nodes[at], layer)
        return prices

    def _learnt(self, layer: Layer, precision: str, rows: Sequence[Sequence[float]]) -> list[_Price]:
        (models, how), sizes, speedups = (
            self.models[layer],
            stack(layer, rows, self.code),
            self.manifest.speedups,
        )
        factors = (1 / speedups.get(precision, 1.0), BITS[precision] / 32) if speedups else (1.0, 1.0)
        found = {
            name: models[name].estimate(sizes, self.device.arrays, *factors)
            for name in (*how.each, *how[1:])
            if name
        }
        main, spread = found[how.each[0]], max(models[name].spread for name in how.each)
        prices = []
        for row, unlike in enumerate(main.unlike):
            time_s = float(sum(found[name].times_s[row] for name in how.each))
            before_s, after_s = (float(found[name].times_s[row]) if name else 0.0 for name in how[1:])
            basis: Basis = "out_of_range" if unlike else "data_sheet" if speedups else "table"
            doubt = math.hypot(spread, 0.5 * (precision != "float32"))
            prices.append(
                _Price(
                    time_s,
                    basis,
                    layer,
                    doubt,
                    float(main.overreach[row]),
                    main.reasons[row],
                    before_s,
                    after_s,
                )
            )
        return prices


def _checked(learnt: _Price, by_roofline: _Price, node: Node, layer: Layer) -> _Price:
    """Return `learnt`, marked if its sizes hide an unusual window, and under the roof if a guess."""
    if not is_product(layer):  # a convolution may pass the roof, by transforms or on tensor cores
        if learnt.basis != "out_of_range" and not has_square_window(node):
            return structs.replace(learnt, basis="out_of_range", overreach=4.0, reason="window shape")
    elif learnt.basis == "out_of_range" and learnt.time_s < by_roofline.time_s:
        return structs.replace(learnt, time_s=by_roofline.time_s)
    return learnt


def _precision(node: Node) -> str:
    """Return the type that a kernel computes in: that of its input, unless it quantises the input itself."""
    dtype = "int8" if node.op.startswith("DynamicQuantize") else node.input(0).dtype
    return {"uint8": "int8"}.get(dtype, dtype) if "float" in dtype or dtype.endswith("int8") else "float32"


def predict_with_tables(graph: Graph, device: TableDevice, optimizer: str | None) -> Prediction:
    """Return the time of a forward pass or, given an `optimizer`, of a training step."""
    pricer = _Pricer(device, optimizer)
    kernels = list_kernels(graph, pricer.facts())
    prices = pricer.prices([kernel.node for kernel in kernels])
    rows = []
    for kernel, price in zip(kernels, prices, strict=True):
        done = pricer.work(kernel.node) * kernel.repeats
        bound = pricer.roofline(_precision(kernel.node)).bound(done)
        time_s = price.time_s * kernel.repeats
        rows.append(
            PredictedKernel(
                kernel.op,
                kernel.layers,
                kernel.output_shape,
                time_s,
                done.operations,
                done.moved_bytes,
                bound,
                price.basis,
            )
        )
    learnt = [price for price in prices if price.layer]
    overhead_s = learnt[0].before_s + learnt[-1].after_s if learnt else 0.0
    time_s = overhead_s + sum(row.time_s for row in rows)
    return Prediction(
        graph.name,
        device.name,
        {tensor.name: tensor.shape for tensor in graph.inputs},
        time_s,
        *_interval(rows, prices, time_s),
        overhead_s,
        device.manifest.roofline,
        tuple(rows),
        (*graph.notices, *_notices(device, kernels, rows, prices, time_s)),
        optimizer,
    )


def _interval(
    rows: Sequence[PredictedKernel], prices: Sequence[_Price], time_s: float
) -> tuple[float, float]:
    """Layers of one type err together and types err apart. A roofline is nearer a floor than a guess."""
    errors_s: defaultdict[Layer | None, float] = defaultdict(float)
    beyond_s = 0.0
    for row, price in zip(rows, prices, strict=True):
        errors_s[price.layer] += row.time_s * price.spread
        beyond_s += row.time_s * _PER_DOUBLING * math.log2(price.overreach)
    within = max(_FLOOR, math.hypot(*errors_s.values()) / (time_s or 1))
    width = interval.factor(math.hypot(within, beyond_s / (time_s or 1)))
    roofline_s = sum(row.time_s for row in rows if row.basis == "roofline")
    low, high = (time_s + roofline_s * (factor - 1) for factor in _ROOFLINE_FACTORS)
    return low / width, high * width


def _notices(
    device: TableDevice,
    kernels: Sequence[Kernel],
    rows: Sequence[PredictedKernel],
    prices: Sequence[_Price],
    time_s: float,
) -> list[str]:
    speedups = device.manifest.speedups
    found = [f"{device.name} was never measured: this comes from its data sheet."] * bool(speedups)
    if roofed := [row for row in rows if row.basis == "roofline" and row.time_s]:
        found.append(f"Priced by roofline, since no table has them: {summarize(roofed, time_s)}.")
    if unlike := [row for row in rows if row.basis == "out_of_range"]:
        reasons = Counter(price.reason for price in prices if price.basis == "out_of_range")
        found.append(
            f"Beyond the tables in {', '.join(reasons)}: {summarize(unlike, time_s)}. "
            "The interval is wider for it."
        )
    precisions = Counter(_precision(k.node) for k, row in zip(kernels, rows, strict=True) if row.operations)
    if packed := sum(kernel.op in ("MatMulNBits", "MatMulBnb4") for kernel in kernels):
        precisions["4-bit weights"] = packed
    for precision, count in precisions.items():
        if precision != "float32":
            how = "from its peak rate" if precision in speedups else "at the float32 rate"
            found.append(
                f"The tables are float32. "
                f"Not validated: {plural(count, 'kernel')} in {precision}, priced {how}."
            )
    return found
