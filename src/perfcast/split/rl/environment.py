"""The choice of a split point as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from perfcast.core.extras import import_extra
from perfcast.core.files import StrPath
from perfcast.split.inputs.names import pick_model
from perfcast.split.rl.decisions import CUT, FEATURES, GO_ON, Memory, episodes
from perfcast.split.values import Objective

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "neural", "SplitEnv")

Observation = NDArray[np.float32]


class SplitEnv(gymnasium.Env[Observation, np.int64]):
    """Walks through a model's split points. Action 0 goes on; 1 cuts, for a reward of minus the seconds.

    `reset` draws a model, unless its options name one as `model`. An action that the mask forbids is replaced
    by the other, and `info["overruled"]` says so.
    """

    def __init__(
        self,
        lookup: StrPath,
        blocks: StrPath,
        *,
        objective: Objective = "bottleneck",
        memory_bytes: Memory = (None, None),
    ) -> None:
        self._source = str(lookup)
        self._episodes = {
            episode.model: episode for episode in episodes(lookup, blocks, objective, memory_bytes)
        }
        self._episode, self._step = next(iter(self._episodes.values())), 0
        self.action_space = gymnasium.spaces.Discrete(2)
        self.observation_space = gymnasium.spaces.Box(-1, 1, (FEATURES,), np.float32)

    def action_masks(self) -> NDArray[np.bool_]:
        """Return whether each action is allowed now."""
        return np.array(self._episode.masks[self._step])

    def _seen(self) -> tuple[Observation, dict[str, Any]]:
        episode = self._episode
        mask = self.action_masks().astype(np.int8)
        info = {"model": episode.model, "split_point": episode.points[self._step], "action_mask": mask}
        return episode.observations[self._step].copy(), info

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode, and return its first observation."""
        super().reset(seed=seed)
        names = list(self._episodes)
        wanted = (options or {}).get("model") or names[self.np_random.integers(len(names))]
        self._episode, self._step = self._episodes[pick_model(self._source, wanted, names)], 0
        return self._seen()

    def step(self, action: np.int64 | int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Return the next observation, the reward, whether the cut is made, False, and information."""
        mask = self.action_masks()
        cuts = bool(mask[CUT] and (action == CUT or not mask[GO_ON]))
        reward = -float(self._episode.costs_s[self._step]) if cuts else 0.0
        self._step += not cuts
        observation, info = self._seen()
        return observation, reward, cuts, False, info | {"overruled": bool(cuts != (action == CUT))}
