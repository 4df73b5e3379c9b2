"""A learned policy. Using one needs only NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, write_atomically
from perfcast.learn.model_file import Arrays, damaged, encode_model_file, read_model_file
from perfcast.split.inputs.blocks import Blocks, read_blocks
from perfcast.split.inputs.lookup import Row
from perfcast.split.rl.decisions import CUT, FEATURES, GO_ON, allowed, blocks_of, masks_of, observe
from perfcast.split.search.chain import Chain, Placement
from perfcast.split.values import Objective

KIND = "split policy"
FORMAT_VERSION = 1
WIDTH = 32
SHAPES = {"w0": (FEATURES, WIDTH), "b0": (WIDTH,), "w1": (WIDTH, WIDTH), "b1": (WIDTH,), "w2": (WIDTH,)}


class Choice(Struct, frozen=True):
    """What the policy picks for one model, beside the best row. `regret` is their ratio less one."""

    model: str
    held_out: bool
    split_point: int
    time_s: float
    best_split_point: int
    best_s: float
    regret: float


class Training(Struct, frozen=True):
    """How a policy was trained, and what it then chose."""

    source: str
    objective: Objective
    episodes: int
    seed: int
    memory_bytes: tuple[int | None, int | None]
    choices: tuple[Choice, ...]


class _Stored(Struct, frozen=True):
    training: Training
    blocks: dict[str, Blocks]


def cut_logits(xp: Any, weights: Arrays, observations: Any, later_cuts: Any) -> Any:
    """Return the log-odds of cutting. `xp` is NumPy or JAX's. Untrained, all cuts are equally likely."""
    hidden = xp.tanh(observations @ weights["w0"] + weights["b0"])
    hidden = xp.tanh(hidden @ weights["w1"] + weights["b1"])
    return hidden @ weights["w2"] - xp.log(xp.maximum(later_cuts, 1))


def later_cuts(masks: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return how many cuts are allowed after each step."""
    counts: NDArray[np.float32] = (masks[:, CUT].sum() - masks[:, CUT].cumsum()).astype(np.float32)
    return counts


def likeliest_step(weights: Arrays, observations: NDArray[np.float32], masks: NDArray[np.bool_]) -> int:
    """Return the step at which an episode most often ends."""
    logits = cut_logits(np, weights, observations, later_cuts(masks)).astype(np.float64)
    odds = np.where(masks[:, CUT], np.where(masks[:, GO_ON], np.exp(-np.logaddexp(0, -logits)), 1), 0)
    return int((odds * np.cumprod([1, *(1 - odds[:-1])])).argmax())


class Policy(Struct, frozen=True, eq=False):
    """The network's weights, and the block tables of the models that it was given."""

    manifest: Training
    blocks: dict[str, Blocks]
    weights: Arrays

    @property
    def objective(self) -> Objective:
        return self.manifest.objective

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write the policy to one file."""
        data = encode_model_file(KIND, FORMAT_VERSION, _Stored(self.manifest, self.blocks), self.weights)
        write_atomically(path, data, overwrite=overwrite)

    def choose_row(self, model: str, rows: Sequence[Row], folder: StrPath | None) -> int:
        """Return a split point among a lookup table's rows, without reading their times."""
        blocks = blocks_of(model, self.blocks if folder is None else read_blocks(folder))
        if blocks is None:
            raise InputError(f"The policy needs the block table of {model}. Give its folder with --blocks.")
        points = [row.point for row in rows]
        masks = allowed(blocks, points, self.manifest.memory_bytes)
        return points[likeliest_step(self.weights, observe(blocks, points), masks)]

    def place(self, blocks: Blocks, chain: Chain) -> Placement:
        """Return the device of each block. As in SplitRL, the first block stays on the first."""
        count = len(blocks.operations)
        placements = [(0,) * point + (1,) * (count - point) for point in range(1, count + 1)]
        if not any(fits := [chain.fits(chain.split(placement)) for placement in placements]):
            raise InputError(
                f"{blocks.source}: no split after a block fits. Raise --memory, or leave out --policy."
            )
        return placements[likeliest_step(self.weights, observe(blocks, range(1, count + 1)), masks_of(fits))]


def load_policy(policy: Policy | StrPath) -> Policy:
    """Return the policy in a file."""
    if isinstance(policy, Policy):
        return policy
    manifest, weights = read_model_file(policy, KIND, FORMAT_VERSION, _Stored)
    lengths = [
        {len(b.operations), len(b.output_bytes), len(b.parameter_bytes)} for b in manifest.blocks.values()
    ]
    if {name: array.shape for name, array in weights.items()} != SHAPES or any(
        len(n) > 1 or 0 in n for n in lengths
    ):
        raise damaged(policy, KIND, "its parts do not fit together")
    return Policy(manifest.training, manifest.blocks, weights)
