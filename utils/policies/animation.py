"""An episode as an animated picture, made without a screen."""

import inspect
import io
import os
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
from PIL import Image

from utils.envs.simulator import Simulator
from utils.envs.source import EnvSource, Source
from utils.isolation import Isolation
from utils.plots.pictures import Picture
from utils.policies.evaluation import Player, play

MAX_FRAMES = 120
NO_SCREEN = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


def animate(
    policy: Player, env: EnvSource, *, seed: int = 0, width: int = 320, alt: str = "An agent plays one episode."
) -> Picture:
    """One whole episode as a GIF, which displays itself in a notebook and has a `save(path)` method.

    The environment's `render` must return a picture as an array. A long episode skips frames, and a very long one
    is sped up.
    """
    frames, stride, source = [], 1, Source(env)
    with (
        Isolation(seed + 2**31, dtype=source.dtype),
        mock.patch.dict(os.environ, NO_SCREEN),
        _drawn(source, seed) as simulator,
    ):
        game = simulator.env
        for step, _ in enumerate(play(policy, simulator, seed)):
            if step % stride == 0:
                frame = _frame(game)
                frames.append(frame.resize((width, round(width * frame.height / frame.width)), Image.Resampling.BOX))
            if len(frames) > MAX_FRAMES:
                frames, stride = frames[::2], 2 * stride
    milliseconds = max(20, int(1000 * min(stride, 8) / (game.metadata.get("render_fps") or 30)))
    first, *rest = (frame.quantize(32, Image.Quantize.FASTOCTREE) for frame in frames)
    first.save(gif := io.BytesIO(), "gif", save_all=True, append_images=rest, duration=milliseconds, loop=0)
    return Picture(gif.getvalue(), "gif", alt, width)


def _drawn(source: Source, seed: int) -> Simulator:
    """Some environments build their renderer in `__init__`, so the mode must reach it, through whatever makes them."""
    with Simulator(source, seed) as probe:
        kind = type(probe.env.unwrapped)
    initialize = kind.__init__

    def with_mode(env: gym.Env, *arguments: Any, **keywords: Any) -> None:
        given = inspect.signature(initialize).bind(env, *arguments, **keywords)
        if "render_mode" in given.signature.parameters:
            given.arguments["render_mode"] = "rgb_array"
        initialize(*given.args, **given.kwargs)
        env.render_mode = "rgb_array"

    with mock.patch.object(kind, "__init__", with_mode):
        return Simulator(source, seed + 2**30)


def _frame(game: gym.Env) -> Image.Image:
    try:
        pixels = np.asarray(game.render())
    except NotImplementedError:
        pixels = np.empty(0)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            'To be animated, an environment needs a `render` that, in the mode "rgb_array", returns an array of shape '
            "(height, width, 3)."
        )
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = 255 * pixels
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")
