"""Every algorithm that takes a device keeps its work there. A simulated one runs everywhere, and CUDA if it can."""

import re
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial, wraps
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.overrides import TorchFunctionMode

from tests.algorithms import BOUNDED, EITHER, WITH_WORKERS, algorithm, briefly
from tests.chapters.features import Board, OwnEncoder, layer_norm_network
from tests.chapters.resuming import memoryless
from tests.chapters.second_device import second_device, tensors_in
from tests.reader_algorithm import weights
from tests.training.kit import stop_at
from utils import Envs, Replay, Report, evaluate, load_policy, mlp, train
from utils.diagnosis.toy_envs import OneState

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    with second_device() if request.param == "simulated" else nullcontext("cuda") as name:
        yield name


REPLAY = {"hidden": (32, 32), "batch_size": 32, "warmup_steps": 400, "learning_rate": 0.02, "tau": 0.5}
# The steps that learning takes, and the settings.
ALGORITHMS = {
    "dqn": (2000, {"warmup_steps": 100}),
    "reinforce": (6000, {"learning_rate": 0.01, "n_envs": 8}),
    "ppo": (6000, {"learning_rate": 0.01, "rollout_steps": 32}),
    "a2c": (6000, {}),
    **dict.fromkeys(BOUNDED, (1000, REPLAY)),
}
DISCRETE = ["dqn", "reinforce", "ppo", "a2c"]
each_algorithm = pytest.mark.parametrize(
    ("name", "discrete"),
    [(name, True) for name in DISCRETE] + [(name, False) for name in ALGORITHMS if name != "dqn"],
)
BEST_DIALS = np.array([0.3, -0.3])
READS = {"item", "tolist", "numpy", "cpu", "nonzero", "equal", "__bool__", "__float__", "__int__", "__index__"}


def three_levers():
    return OneState(actions=Discrete(3), reward=lambda action: float(action == 2))


def two_dials():
    return OneState(actions=Box(-1, 1, (2,)), reward=lambda action: -np.square(action - BEST_DIALS).sum())


class Trace(TorchFunctionMode):
    """Spells out a run: Environment, Batch handed over, Gradient, Synchronization, Report.

    CUDA tells when it synchronizes. On the simulated device, a call that reads a tensor's numbers stands in for that.
    """

    def __init__(self, device):
        super().__init__()
        self.on_cuda, self.events, self.devices = device == "cuda", "", set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.autograd.grad, torch.Tensor.backward):
            self.events += "G"
            self.devices |= {tensor.device.type for tensor in tensors_in(args)}
        elif not self.on_cuda and function.__name__ in READS and not args[0].is_cpu:
            self.events += "S"
        return function(*args, **kwargs or {})

    def marking(self, method, hands_over=False):
        def marked(owner, *args, **kwargs):
            self.events += "E"
            result = method(owner, *args, **kwargs)
            if hands_over:
                self.events += "B"
                self.devices |= {tensor.device.type for tensor in result}
            return result

        return marked

    def note_warning(self, message, *_):
        self.events += "S" * ("synchronizing CUDA operation" in str(message))

    @contextmanager
    def recording(self):
        with ExitStack() as stack:
            step, observations = self.marking(Envs.step), property(self.marking(Envs.observations.fget))
            collect = self.marking(Envs.collect, hands_over=True)
            stack.enter_context(mock.patch.multiple(Envs, step=step, observations=observations, collect=collect))
            stack.enter_context(mock.patch.object(Replay, "sample", self.marking(Replay.sample, hands_over=True)))
            if self.on_cuda:
                stack.enter_context(warnings.catch_warnings(action="always"))
                warnings.showwarning = self.note_warning
                torch.cuda.set_sync_debug_mode("warn")
                stack.callback(torch.cuda.set_sync_debug_mode, "default")
            with self:
                yield

    def needless_synchronizations(self):
        """Those between a batch and the next step of the environment, unless only a report follows them."""
        return re.findall("B[^ER]*S[^ER]*?[GE]", self.events)


def traced(algorithm, env, device, **settings):
    trace = Trace(device)

    @wraps(algorithm)
    def reporting(task, **settings):
        for report in algorithm(task, **settings):
            trace.events += "R"
            yield report

    with trace.recording():
        train(reporting, env, device=device, progress=False, **settings)
    return trace


@each_algorithm
def test_an_update_stays_on_the_device_and_never_waits_for_it(name, discrete, device):
    settings = {"warmup_steps": 60} if "warmup_steps" in ALGORITHMS[name][1] else {}
    settings |= {"rollout_steps": 8, "batch_size": 32, "epochs": 2} if name == "ppo" else {}
    env = three_levers if discrete else two_dials
    trace = traced(algorithm(name), env, device, steps=100, hidden=(8,), **settings)
    assert re.search("B[^ER]*G", trace.events)
    assert trace.devices == {device}
    assert not trace.needless_synchronizations()


@each_algorithm
def test_masks_pictures_checkpoints_and_policies_cross_devices(name, discrete, device, tmp_path):
    env = partial(Board, Discrete(4) if discrete else Box(-1, 1, (2,)), pictures=True, masks=discrete)
    call = partial(briefly, name, env, steps=150, save_to=tmp_path, resume=True)
    call(device=device, callback=stop_at(95))
    run = call(device=device, eval_every=150)
    modules = [thing for thing in run.task.kept.values() if isinstance(thing, torch.nn.Module)]
    assert {each.device.type for module in modules for each in module.parameters()} == {device}
    loaded, samples = load_policy(tmp_path / "policy.pt"), name in [*EITHER, "sac", "sac_v"]
    live, saved = (evaluate(policy, env, episodes=2, sample=samples).tolist() for policy in (run.policy, loaded))
    assert live == saved and weights(run.policy).is_cpu
    assert briefly(name, env, start_from=run, callback=stop_at(1)).task.experience > 150
    assert call(device="cpu", steps=160).steps >= 160


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_resumed_run_goes_on_with_the_devices_own_random_numbers(name, device, tmp_path):
    call = partial(memoryless, name, device=device, network=layer_norm_network, encoder=OwnEncoder)
    call(save_to=tmp_path, callback=stop_at(120))
    torch.testing.assert_close(weights(call(save_to=tmp_path, resume=True).policy), weights(call().policy))


@pytest.mark.parametrize("name", WITH_WORKERS)
def test_workers_refuse_another_device(name, device):
    with pytest.raises(ValueError, match=r"CPU|cpu"):
        briefly(name, three_levers, device=device)


@pytest.mark.parametrize(
    "fault",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.nn.Linear(2, 1)(there),
        lambda there: torch.zeros(()).add_(there.sum()),
        lambda there: torch.ones(3)[there.long()],
        lambda there: there[:1].numpy(),
        lambda there: np.asarray(2 * there),
    ],
)
def test_the_device_refuses_what_a_gpu_would(fault, device):
    there = torch.ones(2, device=device)
    fault(there.cpu())
    with pytest.raises((RuntimeError, TypeError), match="device"):
        fault(there)


@pytest.mark.parametrize("reads_in_time", [True, False])
def test_the_trace_catches_a_loss_that_is_read_before_its_gradient(reads_in_time, device):
    def regression(task):
        envs, network = task.make_envs(1), mlp(1, (), 1).to(task.device)
        while True:
            batch = envs.collect(network, 2)
            loss = (network(batch.observations) - 1).square().mean()
            metrics = {"loss": loss.detach() if reads_in_time else loss.item()}
            (gradient,) = torch.autograd.grad(loss, [network[0].bias])
            network[0].bias.data -= 0.1 * gradient
            yield Report(network, metrics=metrics)

    trace = traced(regression, lambda: OneState(actions=Box(-1, 1, (1,))), device, steps=6)
    assert len(trace.needless_synchronizations()) == (0 if reads_in_time else 3)


@pytest.mark.slow
@each_algorithm
def test_it_learns_and_its_policy_loads_on_a_cpu(name, discrete, device, tmp_path):
    steps, settings = ALGORITHMS[name]
    env = three_levers if discrete else two_dials
    run = train(algorithm(name), env, steps=steps, device=device, progress=False, **settings)
    run.policy.save(tmp_path / "policy.pt")
    action = load_policy(tmp_path / "policy.pt").act([0.0])
    assert action == 2 if discrete else (np.abs(action - BEST_DIALS) < 0.15).all()
    assert np.isfinite(run.value([0.0], action if "warmup_steps" in settings else None))
