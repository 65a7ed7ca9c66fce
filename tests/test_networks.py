"""The book's networks, and a user's own in their place."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from torch import nn
from torch.testing import assert_close

from tests.envs.kit import Noise, climb, picture, quietly
from tests.probe_envs import Guess
from tests.reader_algorithm import weights
from utils import Report, Sampler, Task, evaluate, load_policy, mlp


def test_a_relu_network_can_learn_on_an_all_zero_input():
    torch.manual_seed(0)
    network = mlp(1, (16, 16), 1, nn.ReLU)
    network(torch.zeros(1)).backward()
    assert network[0].bias.grad.any() and network[-1].weight.grad.any()


ENV = partial(Guess, Box(0, 1, (2, 2)), lambda coin: [[coin, 0], [1, -coin]])
PICTURES = partial(Guess, picture(16, 16, 3), lambda coin: np.full((16, 16, 3), 255 * coin))


def test_an_mlp_is_a_plain_sequence_with_a_small_last_layer():
    network = mlp(3, (5, 4), 2, nn.ReLU, output_gain=0.01)
    assert [type(layer) for layer in network] == [nn.Linear, nn.ReLU, nn.Linear, nn.ReLU, nn.Linear]
    assert_close(torch.linalg.svdvals(network[-1].weight), torch.full((2,), 0.01))


def around(*layers):
    """A `network` with these layers, from 8 numbers to 8, in its middle."""
    return lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 8), *layers, nn.Flatten(), nn.Linear(8, outputs))


def assert_loads(policy, tmp_path, **builders):
    policy.save(tmp_path / "policy.pt")
    rows = torch.rand(5, policy.observations.size)
    assert_close(load_policy(tmp_path / "policy.pt", **builders).network(rows), policy.network(rows))


SQUARE = nn.Unflatten(1, (2, 4))


@pytest.mark.parametrize(
    "layers",
    [
        [nn.LayerNorm(8), nn.GELU("tanh"), nn.RMSNorm(8), nn.PReLU(), nn.LeakyReLU(0.5), nn.Dropout(0)],
        [nn.Linear(8, 16, bias=False), nn.GLU(), nn.Hardtanh(-0.1, 0.2), nn.GRUCell(8, 8)],
        [SQUARE, nn.Conv1d(2, 2, 3, padding="same", padding_mode="circular"), nn.GroupNorm(2, 2), nn.InstanceNorm1d(2)],
        [SQUARE, nn.Upsample(scale_factor=2), nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(4)],
        [SQUARE, nn.TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", batch_first=True)],
        [nn.LazyLinear(8)],
        [nn.BatchNorm1d(8).eval(), nn.Dropout().eval()],
    ],
    ids=lambda layers: type(layers[-1]).__name__,
)
def test_standard_layers_train_and_load_with_no_argument(layers, tmp_path):
    assert_loads(quietly(climb, ENV, steps=16, network=around(*layers)).policy, tmp_path)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.inner, self.last = nn.Linear(inputs, inputs), nn.Linear(inputs, outputs)

    def forward(self, rows):
        return self.last(rows + self.inner(rows).tanh())


class Eyes(nn.Conv2d):
    def __init__(self, shape):
        super().__init__(shape[0], 2, 8, 8)

    def forward(self, pictures):
        return super().forward(pictures).view(len(pictures), -1)


class Wave(nn.Module):
    def forward(self, rows):
        return rows.sin()


def reporting(build):
    """An algorithm that builds its network by itself."""

    def algorithm(task):
        envs, network = task.make_envs(1), build(task)
        while True:
            envs.step(network(envs.observations).argmax(-1))
            yield Report(network, sampler=Sampler(network))

    return algorithm


def hooked(inputs, outputs):
    (layer := nn.Linear(inputs, outputs)).register_forward_hook(lambda module, rows, result: -result)
    return layer


@pytest.mark.parametrize(
    ("env", "builders"),
    [
        (ENV, {"network": Residual}),
        (ENV, {"network": around(Wave())}),
        (ENV, {"network": hooked}),
        (PICTURES, {"encoder": Eyes}),
    ],
)
def test_a_class_of_ones_own_loads_when_it_is_passed_again(env, builders, tmp_path):
    assert_loads(quietly(climb, env, steps=16, **builders).policy, tmp_path, **builders)
    (role,) = builders
    with pytest.raises(ValueError, match=f"pass its builder as `{role}=`"):
        load_policy(tmp_path / "policy.pt")
    with pytest.raises(ValueError, match=f"`{role}` does not build what"):
        load_policy(tmp_path / "policy.pt", **{role: lambda *_: nn.Linear(1, 1)})


@pytest.mark.parametrize(
    ("build", "network"),
    [
        (lambda task: Residual(task.observation_size, task.action_size), Residual),
        (
            lambda task: nn.Sequential(task.network(task.observation_size, 2, (3,), Wave), nn.Tanh()),
            lambda inputs, outputs: mlp(inputs, (3,), outputs, Wave),
        ),
    ],
)
def test_an_algorithms_own_class_or_activation_loads_as_network(build, network, tmp_path):
    assert_loads(quietly(reporting(build), ENV, steps=1).policy, tmp_path, network=network)


class Jitter(nn.Module):
    def forward(self, rows):
        return nn.functional.dropout(rows, 0.5, self.training)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(0.001),
        nn.AlphaDropout(),
        nn.BatchNorm1d(8),
        nn.BatchNorm1d(8, track_running_stats=False).eval(),
        nn.RReLU(),
        Jitter(),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_that_acts_differently_in_training_is_refused_by_name(layer):
    with pytest.raises(ValueError, match=f"`network`.*{type(layer).__name__}"):
        quietly(climb, ENV, steps=8, network=around(layer))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_builder_may_use_another_dtype(dtype, tmp_path):
    def network(inputs, outputs):
        return Residual(inputs, outputs).to(dtype)

    policy = quietly(climb, ENV, steps=400, network=network, learning_rate=0.05).policy
    assert weights(policy).dtype == torch.float32 and evaluate(policy, ENV).min() == 1
    assert_loads(policy, tmp_path, network=network)


@pytest.mark.parametrize(
    ("env", "shape"), [(ENV, (2, 2)), (partial(Noise, Tuple([Discrete(3)] * 2), masked=True), (6,))]
)
def test_an_encoder_is_given_the_whole_observation_without_its_mask(env, shape):
    shapes = []
    task = Task(env, encoder=lambda shape: shapes.append(shape) or nn.Sequential(nn.Flatten(), nn.LazyLinear(5)))
    critic = task.network(task.observation_size + 3, 1, (4,))
    assert critic(torch.rand(7, 2, task.observation_size + 3)).shape == (7, 2, 1) and shapes == [shape]


def test_a_builder_that_hands_out_one_module_gives_separate_networks():
    layer = nn.Linear(4, 2)
    task = Task(ENV, network=lambda inputs, outputs: layer)
    online, target = (task.network(4, 2, ()) for _ in range(2))
    assert not {*online.parameters()} & {*target.parameters(), *layer.parameters()}


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Linear(4, 2), "must be a function"),
        (lambda *_: None, "returns a new"),
        (lambda *_: nn.Linear(4, 3), "2 outputs"),
    ],
)
def test_a_faulty_builder_is_refused(network, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quietly(climb, ENV, steps=8, network=network)
