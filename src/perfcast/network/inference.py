"""The outputs of one operator: by our rule, by ONNX's, or else as the user or the file gives them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from perfcast.core.errors import InputError
from perfcast.network.dtypes import NAMES
from perfcast.network.graph import RUNTIME_DOMAINS
from perfcast.network.inputs import Binding
from perfcast.network.shapes import RULES
from perfcast.network.shapes.call import Call, Typed, UndecidedError
from perfcast.network.source import Source


class UnshapedError(InputError):
    """A model may well run, but one of its shapes cannot be known without running it."""


def about_node(source: Source, name: str, op: str, what: str) -> str:
    """Return a message that names the file and the node."""
    return f"{source.name}: node {name!r} ({op}): {what}."


class Inference:
    """Finds the outputs of one model's operators, and keeps track of what had to be taken on trust."""

    def __init__(self, source: Source, binding: Binding) -> None:
        self._source = source
        self._binding = binding
        self._versions = {entry.domain: entry.version for entry in source.model.opset_import}
        self.opset: int = self._versions.get("") or self._versions.get("ai.onnx", 1)
        self.shapes_taken: set[str] = set()
        self.trusted: set[str] = set()
        """The tensors whose shapes were not worked out."""
        self.notices: list[str] = []

    def outputs(self, name: str, domain: str, call: Call, names: list[str]) -> Sequence[Typed]:
        """Return the shape and type of each output of the node `name`."""
        rule = None if domain else RULES.get(call.op)
        if domain in RUNTIME_DOMAINS:
            rule = RULES.get(f"{domain}.{call.op}") or RULES.get(call.op)
        try:
            if rule is not None:
                return rule(call)
            from perfcast.network.shapes.fallback import infer_with_onnx

            typed = infer_with_onnx(call, domain, self._versions.get(domain, self.opset))
        except UndecidedError as error:
            return self._given(
                name, call, names, f"the shape of its output depends on {error}", trust_file=True
            )
        if typed is None:
            fault = f"unknown operator {f'{domain}.' * bool(domain)}{call.op}"
            typed = self._given(name, call, names, fault, trust_file=domain in RUNTIME_DOMAINS)
            self.notices.append(f"Node {name!r} is an {fault}; its MACs are not counted.")
        return typed

    @cached_property
    def _declared(self) -> dict[str, Any]:
        graph = self._source.model.graph
        return {value.name: value.type.tensor_type for value in (*graph.value_info, *graph.output)}

    def _given(self, name: str, call: Call, names: list[str], fault: str, *, trust_file: bool) -> list[Typed]:
        typed = []
        for output in names:
            declared, shape = self._declared.get(output), self._binding.shapes.get(output)
            self.trusted.add(output)
            if shape is None and output in self._source.seen:
                typed.append(self._source.seen[output])
                continue
            if shape is not None:
                self.shapes_taken.add(output)
            elif trust_file and declared and declared.HasField("shape"):
                sizes = tuple(dim.dim_value for dim in declared.shape.dim)
                shape = sizes if sizes and all(sizes) else None
                self.notices.append(f"The shape of {output!r} is taken from the file, unchecked.")
            if shape is None and output:
                step = f"Give a typical shape with --shape {output}=..., or time it with `perfcast measure`"
                raise UnshapedError(about_node(self._source, name, call.op, f"{fault}. {step}"))
            indices = call.op in ("NonZero", "NonMaxSuppression")
            guess = "int64" if indices else call.inputs[0].dtype if call.inputs else "float32"
            typed.append((shape or (), NAMES.get(declared.elem_type, guess) if declared else guess))
        return typed
