"""`parallel_envs=True`: each copy of the environment in its own process."""

import os
import signal
import subprocess
import sys
from functools import partial

import gymnasium as gym
import nbclient
import nbformat
import psutil
import pytest
import torch

from tests.reader_algorithm import hill_climb, weights
from tests.watching import Logged, all_closed, helpers, is_alive, posix_only, script, wait_until
from utils import load_chapter, stop_workers, train
from utils.diagnosis.toy_envs import OneState

hosted = partial(train, steps=20, progress=False, parallel_envs=True)

PROGRAM = """
import os, sys
import gymnasium as gym, torch
from tests.reader_algorithm import hill_climb
from utils import train

class Light(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None): return 0, {}
    def step(self, action): return 0, PAY - ("torch" in sys.modules), True, False, {}

PAY = 7
run = train(hill_climb, Light, steps=4, progress=False, parallel_envs=True)
print(run.history.latest_return())
"""


@pytest.fixture(autouse=True)
def no_process_is_left():
    stop_workers()
    yield
    assert not helpers()


def test_the_run_is_the_same_as_in_one_process():
    with hosted(hill_climb, "CartPole-v1", steps=200) as apart:
        assert len(helpers()) == 2
    together = hosted(hill_climb, "CartPole-v1", steps=200, parallel_envs=False)
    assert torch.equal(weights(apart.policy), weights(together.policy))
    assert apart.history.curve()[1].tolist() == together.history.curve()[1].tolist()


@pytest.mark.filterwarnings("ignore:The policy is untrained")  # a forced move teaches nothing
def test_masks_and_success_arrive_from_an_info_that_cannot_travel_whole():
    class Masked(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.legal = int(self.np_random.integers(3))
            return 0, {"action_mask": [number == self.legal for number in range(3)]}

        def step(self, action):
            return 0, float(action == self.legal), True, False, {"is_success": True, "log": (_ for _ in ())}

    with hosted(load_chapter("policy_gradients").reinforce, Masked, n_envs=2) as run:
        assert set(run.history.curve()[1]) == set(run.history.curve("is_success")[1]) == {1}


def test_every_copy_is_closed_and_what_it_started_is_ended(tmp_path):
    class Launcher(Logged):
        def __init__(self, parent_id):
            super().__init__(tmp_path)
            if os.getpid() != parent_id:
                self.engine = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])

    with hosted(hill_climb, partial(Launcher, os.getpid()), n_envs=1):
        (engine,) = helpers().pop().children()
    assert all_closed(tmp_path)
    wait_until(lambda: not is_alive(engine))


@pytest.mark.parametrize(
    ("mishap", "error", "words"),
    [(lambda: {}["lost"], KeyError, "lost"), (lambda: psutil.Process().kill(), RuntimeError, "process died")],
)
def test_a_crash_in_one_copy_is_reported(mishap, error, words, tmp_path):
    def pay(action):
        try:
            (tmp_path / "first").touch(exist_ok=False)
        except FileExistsError:
            return 1.0
        return mishap()

    with pytest.raises(error, match=words):
        hosted(hill_climb, partial(OneState, reward=pay))


def test_a_constructors_error_is_reported():
    def make(parent_id=os.getpid()):  # noqa: B008
        return OneState() if os.getpid() == parent_id else {}["no license"]

    with pytest.raises(KeyError, match="no license"):
        hosted(hill_climb, make)


@posix_only
def test_ctrl_c_stops_the_run_and_spares_the_copies():
    def press(task):
        for process in [*helpers(), psutil.Process()] if task.steps_done == 6 else []:
            process.send_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        hosted(hill_climb, OneState, after_step=press)
    with caught.value.run as run:
        assert run.steps == 6 and run.resume().steps == 20


@pytest.mark.slow
def test_a_copy_has_the_callers_default_dtype():
    def size(action):
        import torch

        return torch.ones(1).element_size()

    torch.set_default_dtype(torch.float64)
    try:
        with hosted(hill_climb, partial(OneState, reward=size), n_envs=1) as run:
            assert run.history.latest_return() == 8
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_script_needs_no_main_guard_and_its_copies_need_no_pytorch_and_end_with_it(tmp_path, is_killed):
    with script(tmp_path, PROGRAM + "import time; time.sleep(600)" * is_killed) as parent:
        assert float(parent.stdout.readline()) == 7
        assert is_killed or parent.wait() == 0


@pytest.mark.slow
def test_an_environment_from_a_notebooks_cell():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(PROGRAM)])
    (output,) = nbclient.NotebookClient(notebook).execute().cells[0].outputs
    assert float(output.text) == 7
