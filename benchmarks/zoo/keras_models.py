"""Add Keras networks, with a free batch, to a set: python benchmarks/zoo/keras_models.py FOLDER.

Needs tensorflow-cpu, keras, tf2onnx and onnxruntime, best kept apart from PyTorch's environment.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras
import manifest
import numpy as np
import onnx
from keras import layers


def unet() -> keras.Model:
    def block(x, width):
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 128)
    for width in (64, 32, 16):
        x = layers.Conv2DTranspose(width, 3, strides=2, padding="same")(x)
        x = block(layers.Concatenate()([x, skips.pop()]), width)
    return keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(x))


def lstm() -> keras.Model:
    series = keras.Input((100, 64))
    x = layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(series))
    return keras.Model(series, layers.Dense(10, activation="softmax")(x))


NETWORKS = [
    ("keras_mobilenet_v2", "vision", partial(keras.applications.MobileNetV2, weights=None)),
    ("keras_efficientnet_b0", "vision", partial(keras.applications.EfficientNetB0, weights=None)),
    ("keras_unet", "segmentation", unet),
    ("keras_lstm", "recurrent", lstm),
]


def write(family: str, build: Callable[[], keras.Model], path: Path) -> manifest.Entry:
    """Export to `path` and return the manifest's row, with the batch bound to one."""
    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    network = build()
    # The converter drops or merges all-zero and all-one weights, which a trained network does not have.
    for weight in network.trainable_weights:
        values = weight.numpy()
        if values.min() == values.max():
            weight.assign(values + random.normal(0, 0.05, values.shape))
    shape = [1, *network.input_shape[1:]]
    network(np.zeros(shape, np.float32))  # Keras exports only a network that has been called.
    network.export(str(path), format="onnx", verbose=False)
    _embed_normalisation(path)
    inputs = {spec.name: shape for spec in manifest.open_session(path).get_inputs()}
    return manifest.Entry(path.stem, path.name, family, "keras", inputs, None)


def _embed_normalisation(path: Path) -> None:
    """Keras exports a Normalization layer's mean and variance as graph inputs; make them weights."""
    model = onnx.load(path)
    for spec in [spec for spec in model.graph.input if "/normalization" in spec.name]:
        shape = [dim.dim_value for dim in spec.type.tensor_type.shape.dim]
        values = np.full(shape, 0.45 if "/Sub/" in spec.name else 0.05, np.float32)  # About ImageNet's.
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, spec.name))
        model.graph.input.remove(spec)
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, family, build in NETWORKS:
        manifest.add(folder, name, partial(write, family, build))


if __name__ == "__main__":
    main()
