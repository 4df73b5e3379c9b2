"""Tables of layers whose times follow a known law."""

import csv
import random

CONVOLUTION = ("batchsize", "matsize", "kernelsize", "channels_in", "channels_out", "strides", "padding")


def convolution_ms(batch, side, kernel, channels_in, channels_out, stride, padding):
    out = -(-side // stride) if padding else (side - kernel) // stride + 1
    return 0.1 + batch * out**2 * kernel**2 * channels_in * channels_out / 1e9


def dense_ms(batch, depth, width):
    return 0.05 + depth * width / 1e7


def convolution_rows(count=300, seed=0, **more):
    """`more` gives further columns, as a value or a function of the time."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        sizes = [
            rng.randint(*ends) for ends in ((1, 32), (7, 128), (1, 7), (3, 128), (3, 128), (1, 3), (0, 1))
        ]
        time_ms = convolution_ms(*sizes)
        extra = {name: value(time_ms) if callable(value) else value for name, value in more.items()}
        rows.append(dict(zip(CONVOLUTION, sizes, strict=True)) | {"time_median": round(time_ms, 6)} | extra)
    return rows


def dense_rows(count=200):
    rng = random.Random(0)
    sizes = [(rng.randint(1, 64), rng.randint(1, 4096), rng.randint(1, 4096)) for _ in range(count)]
    return [
        {"batchsize": b, "dim_input": i, "dim_output": o, "time_median": dense_ms(b, i, o)}
        for b, i, o in sizes
    ]


def written(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
