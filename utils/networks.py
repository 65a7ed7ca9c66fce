"""The book's networks, and the layers that put a user's own networks, pictures and masks in their place."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

Builder = Callable[..., nn.Module]

# The score of an illegal action. Minus infinity would make the entropy NaN.
ILLEGAL = -1e9
PICTURE_FEATURES = 256


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: Builder = nn.Tanh, output_gain: float = 1.0
) -> nn.Sequential:
    """A network of Linear layers with orthogonal weights. A small `output_gain` makes the first outputs near zero."""
    layers: list[nn.Module] = []
    for depth, sizes in enumerate(pairwise([inputs, *hidden, outputs])):
        linear = nn.Linear(*sizes)
        layers += [
            _initialized(linear, output_gain, 0.0) if depth == len(hidden) else _initialized(linear),
            activation(),
        ]
    return nn.Sequential(*layers[:-1])


def convolutional(shape: Sequence[int]) -> nn.Sequential:
    """At 84 x 84, the A3C paper's encoder. Smaller pictures get a finer first layer, and larger ones more layers."""
    channels, *sides = shape
    layers: list[nn.Module] = []
    while len(layers) < 4 or (max(sides) > 16 and min(sides) >= 4):
        stride, filters = 4 if not layers and min(sides) >= 64 else 2, 32 if layers else 16
        layers += [_initialized(nn.Conv2d(channels, filters, 2 * stride, stride)), nn.ReLU()]
        channels, sides = filters, [side // stride - 1 for side in sides]
    layers += [nn.Flatten(), _initialized(nn.Linear(channels * math.prod(sides), PICTURE_FEATURES)), nn.ReLU()]
    # A CPU convolves about twice as fast in this layout.
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _initialized(layer: Any, gain: float = 2**0.5, bias: float = 0.01) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    # With zero biases, a ReLU would pass no gradient on an all-zero input, such as a standardized constant.
    nn.init.constant_(layer.bias, bias)
    return layer


class Built(nn.Module):
    """What `builder(*arguments)` made, as the `role` "network" or "encoder". It sees one batch dimension only."""

    def __init__(self, role: str, builder: Builder, arguments: tuple[Any, ...], shape: tuple[int, ...]) -> None:
        super().__init__()
        if isinstance(builder, nn.Module) or not isinstance(module := builder(*arguments), nn.Module):
            raise TypeError(f"`{role}` must be a function that returns a new nn.Module, such as a lambda.")
        self.role, self.arguments, self.shape = role, arguments, shape
        self.module = copy.deepcopy(module).float().cpu()  # in case the builder hands out one module every time
        for layer in self.module.modules():
            has_statistics = getattr(layer, "track_running_stats", False) or "BatchNorm" in type(layer).__name__
            if layer.training and (has_statistics or ("Dropout" in type(layer).__name__ and getattr(layer, "p", 0))):
                self._refuse(layer)
        with torch.no_grad():
            outputs = self(rows := torch.randn(8, math.prod(shape)))
            if not torch.allclose(outputs, copy.deepcopy(self).eval()(rows), rtol=1e-3, atol=1e-4):
                self._refuse(self.module)
        self.size = outputs.shape[-1]

    def forward(self, rows: Tensor) -> Tensor:
        outputs = self.module(rows.reshape(-1, *self.shape))
        return outputs.reshape(*rows.shape[:-1], math.prod(outputs.shape[1:]))

    def _refuse(self, layer: nn.Module) -> None:
        raise ValueError(
            f"The `{self.role}` holds a {type(layer).__name__}, which acts differently in training, so the policy that "
            "learns would not be the one that acts. Remove dropout, use LayerNorm or GroupNorm in place of batch "
            "norm, or call `.eval()` on a pretrained part."
        )


class Encoder(nn.Module):
    """Replaces the first columns of each row, a block of each of `shapes`, by its part's features.

    A block's axes are put in the matching one of `orders` first. The other columns follow, as they are.
    """

    def __init__(self, parts: list[Built], shapes: list[tuple[int, ...]], orders: list[tuple[int, ...]]) -> None:
        super().__init__()
        self.parts, self.shapes, self.orders = nn.ModuleList(parts), shapes, orders

    def forward(self, rows: Tensor) -> Tensor:
        sizes = [math.prod(shape) for shape in self.shapes]
        *blocks, rest = rows.split([*sizes, rows.shape[-1] - sum(sizes)], -1)
        features = [
            part(block.unflatten(-1, shape).movedim(order, tuple(range(-len(order), 0))).flatten(-len(order)))
            for part, block, shape, order in zip(self.parts, blocks, self.shapes, self.orders, strict=True)
        ]
        return torch.cat([*features, rest], -1)


class Masked(nn.Module):
    """Hides the last `size` columns, the mask, from a network. If it `scores` actions, illegal ones get ILLEGAL."""

    def __init__(self, network: nn.Module, size: int, scores: bool) -> None:
        super().__init__()
        self.network, self.size, self.scores = network, size, scores

    def forward(self, rows: Tensor) -> Tensor:
        outputs = self.network(rows[..., : -self.size])
        return masked(outputs, rows[..., -self.size :]) if self.scores else outputs


def masked(outputs: Tensor, mask: Tensor) -> Tensor:
    """The mask covers the first outputs."""
    return outputs.masked_fill(nn.functional.pad(mask, (0, outputs.shape[-1] - mask.shape[-1]), value=1) == 0, ILLEGAL)
