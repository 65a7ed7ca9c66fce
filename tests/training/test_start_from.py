from functools import partial

import pytest
import torch
from gymnasium.spaces import Discrete

from tests.algorithms import algorithm
from tests.probe_envs import Counter
from tests.reader_algorithm import hill_climb, weights
from tests.training.kit import Levers, quiet, stop_at
from utils import evaluate, train

counting = partial(quiet, env=partial(Counter, 1000), normalize=True)


@pytest.mark.parametrize("given_as", ["a run", "a closed run", "a folder", "a run found in its folder"])
def test_the_weights_and_the_scaling_carry_over_and_nothing_else(given_as, tmp_path):
    earlier = counting(steps=60, save_to=tmp_path)
    before = weights(earlier.policy).clone()
    if given_as == "a closed run":
        earlier.close()
    found = counting(steps=60, save_to=tmp_path, resume=True)
    source = {"a folder": tmp_path, "a run found in its folder": found}.get(given_as, earlier)
    with pytest.warns(UserWarning, match="untrained"):
        run = counting(start_from=source, seed=1, learning_rate=0.0)
    assert torch.equal(weights(run.policy), before)
    assert (run.policy.mean, run.policy.spread) == (earlier.policy.mean, earlier.policy.spread)
    assert (run.steps, run.task.experience) == (20, 80)
    assert run.history.curve("done")[1] == pytest.approx([tenth / 10 for tenth in range(10)])
    assert {state["step"].item() for state in run.task.kept["optimizer"].state.values()} == {10}


def test_the_earlier_run_is_left_alone():
    earlier = quiet()
    later = quiet(start_from=earlier)
    assert not torch.equal(weights(later.policy), weights(earlier.policy))
    assert torch.equal(weights(earlier.resume(steps=10).policy), weights(quiet().resume(steps=10).policy))


def test_the_same_call_resumes_from_its_own_checkpoint(tmp_path):
    call = partial(quiet, start_from=quiet(seed=1))
    call(save_to=tmp_path, resume=True, callback=stop_at(10))
    run = call(save_to=tmp_path, resume=True)
    assert torch.equal(weights(run.policy), weights(call().policy)) and run.task.experience == 40


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": partial(Levers, Discrete(3))}, "other spaces: `action_space`"),
        ({"env": partial(Levers, Discrete(2, start=1))}, "other spaces: `action_space`"),
        ({"env": "CartPole-v1"}, "other spaces: `observation_space`"),
        ({"hidden": (5,)}, "`network` does not fit"),
        ({"normalize": True}, "normalize=False"),
        ({"algorithm": hill_climb, "normalize": False}, "kept `network`, and this algorithm does not"),
    ],
)
def test_a_run_that_does_not_fit_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        quiet(start_from=quiet(), **change)


def test_there_must_be_weights_to_start_from(tmp_path):
    with pytest.raises(ValueError, match=r"task\.keep"):
        quiet(algorithm=hill_climb, start_from=quiet(algorithm=hill_climb))
    with pytest.raises(FileNotFoundError, match=r"no checkpoint\.pt"):
        quiet(start_from=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "steps", "more", "skilled"),
    [("ppo", "CartPole-v1", 50_000, 3000, 400), ("sac", "Pendulum-v1", 8000, 1500, -400)],
)
def test_the_skill_survives_the_first_updates(name, env, steps, more, skilled):
    earlier = train(algorithm(name), env, steps=steps, progress=False)
    options = {"seed": 1, "progress": False, "eval_every": more // 3, "callback": stop_at(more)}
    scores = train(algorithm(name), env, steps=steps, start_from=earlier, **options).history.curve("evaluation")[1]
    print(name, evaluate(earlier.policy, env).mean(), scores)
    assert len(scores) == 3 and scores.min() > skilled


@pytest.mark.parametrize("is_fine_tuning", [False, True])
def test_only_a_fine_tune_raises_its_step_size_from_zero(is_fine_tuning):
    def note(run):
        rates[run.steps] = run.task.kept["optimizer"].param_groups[0]["lr"]

    ppo, rates = partial(algorithm("ppo"), n_envs=1, rollout_steps=50, epochs=1, learning_rate=0.01), {}
    earlier = train(ppo, Levers, steps=50, progress=False) if is_fine_tuning else None
    train(ppo, Levers, steps=200, progress=False, start_from=earlier, callback=note)
    ramp = 50 / 10_000 if is_fine_tuning else 1
    assert rates[100] == pytest.approx(0.01 * (1 - 50 / 200) * ramp)


def test_a_policy_is_not_enough_to_start_from():
    with pytest.raises(TypeError, match="a run or its folder"):
        quiet(start_from=quiet().policy)
