"""A greedy policy in tensor operations alone, from raw observations to the environment's actions."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from utils.envs.actions import Actions
from utils.envs.observations import Observations
from utils.envs.scaling import Scales
from utils.envs.spaces import choices_of, put_together, taken_apart


class Deployed(nn.Module):
    """Made by `Policy.as_module`. It does not check its input, since an exported graph could not."""

    def __init__(self, network: Any, layout: Observations, actions: Actions, scales: Scales) -> None:
        super().__init__()
        self.network, self.layout, self.actions, self.scales = network, layout, actions, scales
        self.dtypes = [torch.from_numpy(np.empty(0, part.dtype)).dtype for part in actions.parts]
        arrays = {"mean": scales.mean, "spread": scales.spread}
        if actions.discrete:
            arrays["combinations"] = actions.combinations(np.arange(actions.size))
        else:
            arrays |= {"center": actions.center, "radius": actions.radius, "low": actions.low, "high": actions.high}
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))
        self.ranges = [_ranges(part) for part in layout.parts]

    def forward(self, observations: Any, mask: Tensor | None = None) -> Any:
        """`mask` is (batch, choices), and true where an action is legal."""
        own, actions, values = dict(self.named_buffers()), self.actions, taken_apart(self.layout.space, observations)
        blocks = [_columns(values[index], self.ranges[index]).to(own["mean"].dtype) for index in self.layout.order]
        legal = None if mask is None else reduce(_every_pair, mask.to(blocks[0].dtype).split(actions.counts, 1))
        if self.layout.mask_size:
            blocks.append(blocks[0].new_ones(blocks[0].shape[0], actions.size) if legal is None else legal)
        scaled = ((torch.cat(blocks, 1) - own["mean"]) / own["spread"]).float()
        scaled = self.scales.limited(scaled, torch.asinh) if self.scales.limit < np.inf else scaled
        outputs = self.network(scaled)[:, : actions.size]
        if actions.discrete:
            numbers = own["combinations"][
                (outputs if legal is None else outputs.masked_fill(legal == 0, -np.inf)).argmax(1)
            ]
        else:
            numbers = (own["center"] + own["radius"] * outputs.double()).maximum(own["low"]).minimum(own["high"])
        members = (
            (block if actions.discrete or dtype.is_floating_point else block.round()).to(dtype).reshape(-1, *part.shape)
            for block, dtype, part in zip(numbers.split(actions.widths, 1), self.dtypes, actions.parts, strict=True)
        )
        return put_together(actions.space, members)


def _ranges(part: spaces.Space) -> list[tuple[int, int]]:
    """Of each choice that becomes one-hot."""
    if not isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
        return []
    return [(int(start), int(start + count)) for start, count in zip(*choices_of(part), strict=True)]


def _columns(batch: Tensor, ranges: list[tuple[int, int]]) -> Tensor:
    rows = batch.reshape(batch.shape[0], -1)
    one_hots = [rows[:, [index]] == torch.arange(*ends, device=rows.device) for index, ends in enumerate(ranges)]
    return torch.cat(one_hots, 1) if ranges else rows


def _every_pair(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, :, None] * second[:, None, :]).flatten(1)
