"""Trains the policy with REINFORCE, in JAX. Many episodes of every model are played at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.values import Progress
from perfcast.learn.descent import Descent
from perfcast.learn.model_file import Arrays
from perfcast.split.inputs.names import pick_model
from perfcast.split.rl.decisions import CUT, GO_ON, Episode, episodes
from perfcast.split.rl.policy import SHAPES, Choice, Policy, Training, cut_logits, later_cuts, likeliest_step
from perfcast.split.values import Objective

_UPDATES = 2000
_EPISODES_PER_UPDATE = 32
"""Of each model."""
_RATE = 5e-3
_FIRST_ENTROPY, _LAST_ENTROPY = 0.3, 0.003
_NEVER = -1e9


def train_policy(
    lookup: StrPath,
    blocks: StrPath,
    *,
    objective: Objective = "bottleneck",
    hold_out: Sequence[str] = (),
    memory_bytes: tuple[int | None, int | None] = (None, None),
    seed: int = 0,
    progress: Progress | None = None,
) -> Policy:
    """Return a policy for the two devices of a lookup table. Models in `hold_out` are only scored."""
    every = episodes(lookup, blocks, objective, memory_bytes)
    held = {pick_model(str(lookup), name, [episode.model for episode in every]) for name in hold_out}
    if not (played := [episode for episode in every if episode.model not in held]):
        raise InputError(f"{lookup}: every model is held out. Leave one to train on.")
    weights = _reinforce(played, seed, progress)
    choices = []
    for episode in every:
        step = likeliest_step(weights, episode.observations, episode.masks)
        best = int(np.where(episode.masks[:, CUT], episode.costs_s, np.inf).argmin())
        time_s, best_s = episode.costs_s[[step, best]].tolist()
        points = episode.points
        choices.append(
            Choice(
                episode.model,
                episode.model in held,
                points[step],
                time_s,
                points[best],
                best_s,
                time_s / best_s - 1,
            )
        )
    count = _UPDATES * _EPISODES_PER_UPDATE * len(played)
    training = Training(str(lookup), objective, count, seed, memory_bytes, tuple(choices))
    return Policy(training, {episode.model: episode.blocks for episode in every}, weights)


def _stacked(arrays: Sequence[Any]) -> Any:
    longest = max(map(len, arrays))
    return np.stack([np.pad(a, [(0, longest - len(a))] + [(0, 0)] * (a.ndim - 1)) for a in arrays])


def _reinforce(played: Sequence[Episode], seed: int, progress: Progress | None) -> Arrays:
    descent = Descent("Training a policy")
    jax, xp = descent.jax, descent.jax.numpy
    observations, masks = _stacked([e.observations for e in played]), _stacked([e.masks for e in played])
    costs_s, later = _stacked([e.costs_s for e in played]), _stacked([later_cuts(e.masks) for e in played])
    free = masks[..., CUT] & masks[..., GO_ON]

    def ending(weights: Arrays) -> Any:
        """Return the log-probability that an episode ends at each step."""
        logits = cut_logits(xp, weights, observations, later)
        going_on = xp.where(free, jax.nn.log_sigmoid(-logits), 0)
        cutting = xp.where(free, jax.nn.log_sigmoid(logits), xp.where(masks[..., CUT], 0, _NEVER))
        return cutting + xp.cumsum(going_on, axis=1) - going_on

    def loss(weights: Arrays, update: int, entropy_weight: float) -> Any:
        log_odds, key = ending(weights), jax.random.fold_in(jax.random.key(seed), update)
        steps = jax.random.categorical(key, log_odds, shape=(_EPISODES_PER_UPDATE, len(played))).T
        rewards_s = -xp.take_along_axis(xp.asarray(costs_s), steps, axis=1)
        # One factor for all of a model's rewards leaves its best cut the best, and weighs the models alike.
        baseline_s = rewards_s.mean(axis=1, keepdims=True)
        advantages = (rewards_s - baseline_s) / -baseline_s
        entropy = -(xp.exp(log_odds) * log_odds).sum(axis=1).mean()
        return -(advantages * xp.take_along_axis(log_odds, steps, axis=1)).mean() - entropy_weight * entropy

    random = np.random.default_rng(seed)
    weights: Arrays = {
        name: (random.standard_normal(shape) * (len(shape) > 1) / shape[0] ** 0.5).astype(np.float32)
        for name, shape in SHAPES.items()
    }
    step = descent.stepper(descent.clipped(descent.optax.adam(_RATE)), weights, jax.grad(loss))
    for done, entropy_weight in enumerate(np.geomspace(_FIRST_ENTROPY, _LAST_ENTROPY, _UPDATES).tolist(), 1):
        weights = step(done, entropy_weight)
        if progress:
            progress(done / _UPDATES)
    return {name: np.asarray(array) for name, array in weights.items()}
