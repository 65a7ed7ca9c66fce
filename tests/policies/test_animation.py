"""An episode as an animated picture."""

import io
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from utils import animate
from utils.diagnosis.toy_envs import OneState


def frames(picture):
    return Image.open(io.BytesIO(picture.data))


class Screen(OneState):
    """Builds its renderer in `__init__`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, length=2, render_mode=None):
        super().__init__(length)
        if render_mode:
            self.canvas = np.ones((4, 4, 3), np.uint8)

    def render(self):
        return self.canvas * (100 * self.t % 251)


def test_an_animation_moves(policy):
    assert frames(animate(policy, lambda: gym.make("CartPole-v1"))).n_frames > 3


@pytest.mark.parametrize("env", [Screen, lambda: gym.wrappers.TimeLimit(Screen(), 9)])
def test_the_render_mode_reaches_the_constructor(env):
    assert frames(animate(lambda _: 0, env)).n_frames == 3
    assert not hasattr(Screen(), "canvas")


def test_an_endless_animation_is_bounded(monkeypatch):
    monkeypatch.setattr("utils.envs.simulator.MAX_EPISODE_STEPS", 1000)
    with pytest.warns(UserWarning, match="cut off"):
        assert 60 <= frames(animate(lambda _: 0, partial(Screen, -1), width=4)).n_frames <= 120


def drawing(result):
    return type("Drawn", (OneState,), {"render": lambda _: result})


def test_render_needs_no_metadata_but_must_return_a_picture():
    first = frames(animate(lambda _: 0, drawing(np.eye(3)), width=3))
    assert np.array(first.convert("L"))[0].tolist() == [255, 0, 0]
    for env in (OneState, drawing(None), drawing("A.."), drawing(np.zeros((3, 8, 8)))):
        with pytest.raises(ValueError, match=r"array of shape \(height, width, 3\)"):
            animate(lambda _: 0, env)


def test_a_gif_is_not_saved_under_the_name_of_a_video(tmp_path):
    with pytest.raises(ValueError, match=r"name its file with \.gif"):
        animate(lambda _: 0, "CartPole-v1").save(tmp_path / "episode.mp4")
    assert not list(tmp_path.iterdir())
