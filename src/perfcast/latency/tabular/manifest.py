"""What a device that was not calibrated here says of itself."""

from msgspec import Struct

from perfcast.core.values import Roofline
from perfcast.latency.tabular.layer_model import LayerModel
from perfcast.latency.tabular.sizes import Layer


class TableManifest(Struct, frozen=True, tag="tables", tag_field="source"):
    """All of such a device that is not an array."""

    hardware: str
    framework: str
    credit: str
    roofline: Roofline
    """For the operators that no model covers."""
    models: tuple[LayerModel, ...]
    speedups: dict[str, float] = {}
    """Of a data sheet: each precision's peak rate over that of float32. Empty if the device was measured."""
    notes: tuple[str, ...] = ()

    def find(self, layer: Layer, training: bool) -> dict[str, LayerModel]:
        """Return the models of a layer type by target, the main one first."""
        return {
            model.target: model for model in self.models if (model.layer, model.training) == (layer, training)
        }
