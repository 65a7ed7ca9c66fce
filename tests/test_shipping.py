"""Another process runs a job as the caller would."""

import importlib
import importlib.util
import os
import pickle
import random
import sys
import textwrap
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from utils.processes import Worker, outcome, stop
from utils.shipping import pack

FILES = {
    "world.py": """
        import abc, ctypes, dataclasses, enum, functools, importlib, logging, os, threading, typing
        from random import random
        import gymnasium as gym, numpy as np
        import config, game.rules
        from config import MISSING, TABLE

        PAY, LOCK, LOG, RNG = 1, threading.Lock(), logging.getLogger("world"), np.random.default_rng()
        OUT, DATA = open(os.devnull, "w"), open(__file__, "rb")
        MIXED = {"lock": threading.Lock(), "pay": 1}
        LOG.setLevel(7)
        ACCOUNT = {"login": "me:" + os.environ.get("PRICE", ""), "pay": 1}

        class Mode(enum.Enum):
            EASY, HARD = 1, 2

        class Pair(typing.NamedTuple):
            first: int = 1

        class Point(ctypes.Structure):
            _fields_ = [("x", ctypes.c_int)]

        @dataclasses.dataclass(frozen=True, slots=True)
        class Options:
            pay: int = 1
            extras: list = dataclasses.field(default_factory=list)

        class Engine(abc.ABC):
            def __init__(self): self.lock, self.pay, self.me = threading.Lock(), 1, self

        ENGINE, MODE, OPTIONS = Engine(), Mode.EASY, Options()

        def guarded(function):
            lock = threading.Lock()
            @functools.wraps(function)
            def wrapper():
                with lock: return function()
            return wrapper

        def dial():
            value = 1
            def turn(new): nonlocal value; value = new
            return turn, lambda: value

        turn, read = dial()

        def bonus(): return 1
        def from_a_package(): return game.rules.pay()
        @guarded
        def locked(): return PAY
        @functools.cache
        def cached(): return PAY
        def by_default(table=TABLE): return table["pay"]
        def imported_late():
            from late import PAY
            return PAY
        def imported_by_name(): return importlib.import_module("by_name").PAY

        class World(gym.Env):
            observation_space = action_space = gym.spaces.Discrete(2)
            pay, lock = 1, threading.RLock()
            def __init__(self): super().__init__()
            def step(self, action): return self.pay
            @property
            def price(self): return PAY
            @functools.cached_property
            def cost(self): return PAY
            @classmethod
            def rate(cls): return cls.pay

        def look(expression): return eval(expression)
        """,
    "config.py": "PAY, TABLE, MISSING = 1, {'pay': 1}, object()\ndef set_pay(pay):\n    global PAY\n    PAY = pay",
    "late.py": "PAY = 1",
    "by_name.py": "PAY = 1",
    "game/__init__.py": "",
    "game/rules.py": "PAY = 1\nfrom game.board import pay\ndef late():\n    from . import dice\n    return dice.PAY",
    "game/board.py": "from game.rules import PAY as FIRST\nimport game.rules\ndef pay(): return game.rules.PAY",
    "game/dice.py": "PAY = 1",
    "game/heavy.py": "",
}


@pytest.fixture(scope="module")
def there():
    """Gives what a function returns in another process. That is the same one for all, so leftovers would show."""
    worker = Worker()

    def call(function):
        worker.send(pack(function))
        return outcome(worker.reply())

    yield call
    stop([worker])


@pytest.fixture
def world(tmp_path, monkeypatch):
    (tmp_path / "game").mkdir()
    for name, source in FILES.items():
        (tmp_path / name).write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    yield (module := importlib.import_module("world"))
    module.OUT.close()
    module.DATA.close()
    gym.registry.pop("World-v0", None)
    for name in list(sys.modules):
        if str(tmp_path) in str(vars(sys.modules[name]).get("__file__")):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("change", "expression"),
    [
        ("world.PAY = 7", "PAY"),
        ("world.PAY = 7", "min(locked(), cached(), World().price, World().cost)"),
        ("world.World.pay = 7", "min(World().step(0), World.rate())"),
        ("world.config.set_pay(7)", "config.PAY"),
        ("pass", "config.set_pay(7) or config.PAY"),
        ("world.TABLE['pay'] = 7", "min(by_default(), TABLE['pay']) * (TABLE is config.TABLE)"),
        ("world.game.rules.PAY = 7", "from_a_package()"),
        ("import game.dice; game.dice.PAY = 7", "game.rules.late()"),
        ("import late; late.PAY = 7", "imported_late()"),
        ("import by_name; by_name.PAY = 7", "imported_by_name()"),
        ("world.MIXED['pay'] = 7", "MIXED['lock'].acquire() * MIXED['pay']"),
        ("world.ENGINE.pay = 7", "ENGINE.lock.acquire() * ENGINE.me.pay"),
        ("world.MODE, world.OPTIONS = world.Mode.HARD, world.Options(7)", "OPTIONS.pay * (MODE is Mode.HARD)"),
        ("world.turn(3)", "(turn(read() + 4), read())[1]"),
        ("world.bonus = lambda: 7", "bonus()"),
        ("import functools; old = world.bonus; world.bonus = functools.wraps(old)(lambda: old() + 6)", "bonus()"),
        ("world.World.step = lambda self, action: 7", "World().step(0)"),
        ("del world.World.pay", "getattr(World, 'pay', 7)"),
        ("pass", "LOG.level * LOCK.acquire() * OUT.write('a') * len(DATA.read(1)) * (MISSING is config.MISSING)"),
        ("pass", "Pair().first + Point(5).x + Options().pay + len(Options().extras)"),
    ],
)
def test_a_module_is_as_the_caller_left_it(there, world, change, expression):
    exec(change, {"__name__": "__main__", "world": world})
    assert there(partial(world.look, expression)) == 7


def test_a_function_that_holds_a_lock_can_be_the_job(there, world):
    world.PAY = 7
    assert there(world.locked) == 7


def test_an_edit_counts_from_when_it_is_reloaded(there, world):
    path = Path(world.__file__)
    path.write_text(
        path.read_text().replace("def bonus(): return 1", "class New: pay = 7\ndef bonus(): return New.pay")
    )
    assert there(world.bonus) == 1
    world.OUT.close(), world.DATA.close()
    assert there(importlib.reload(world).bonus) == 7


def test_a_module_that_cannot_be_imported_by_name_travels_whole(there, tmp_path, monkeypatch):
    (tmp_path / "stray.py").write_text("PAY = 1\ndef pay(): return PAY")
    spec = importlib.util.spec_from_file_location("stray", tmp_path / "stray.py")
    monkeypatch.setitem(sys.modules, "stray", stray := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(stray)
    stray.PAY = 7
    assert there(stray.pay) == 7


def test_a_module_that_starts_a_job_as_it_is_imported_is_not_run_again(there, world, tmp_path, monkeypatch):
    monkeypatch.setattr(world, "there", there, raising=False)
    (tmp_path / "experiment.py").write_text("from world import there\ndef pay(): return 7\nRESULT = there(pay)")
    importlib.invalidate_caches()
    assert importlib.import_module("experiment").RESULT == 7


def test_only_the_modules_within_reach_are_imported(there, world):
    importlib.import_module("game.heavy")
    assert not there(partial(world.look, "'game.heavy' in os.sys.modules"))
    assert not there(world.look("lambda: PAY and 'world' in os.sys.modules"))


def test_generators_are_not_copied(there, world):
    assert there(partial(world.look, "RNG.random()")) != there(partial(world.look, "RNG.random()"))
    assert there(partial(world.look, "__import__('random').seed(3) or random()")) == random.Random(3).random()


@pytest.mark.parametrize("id_", ["World-v0", "world:World-v0"])
def test_an_id_makes_the_callers_environment(there, world, id_):
    gym.register("World-v0", "world:World")
    world.World.pay = 7
    assert there(lambda: gym.make(id_).unwrapped.step(0)) == 7


def test_an_id_that_cannot_travel_stops_no_job(there, monkeypatch):
    class Locked(gym.Env):
        lock = threading.Lock()

    monkeypatch.setitem(gym.registry, "Locked-v0", gym.envs.registration.EnvSpec("Locked-v0", Locked))
    assert there(partial(int, 7)) == 7


def test_a_patch_to_an_installed_environment_arrives_and_goes_again(there):
    def closes():
        return gym.make("CartPole-v1").unwrapped.close()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CartPoleEnv, "close", lambda self: 7)
        assert there(closes) == 7
    assert there(closes) is None


def test_what_cannot_travel_is_refused(there, world):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent.*lock"):
        there(lambda: lock)
    world.bonus = lambda: lock
    with pytest.raises(TypeError, match="`bonus` was set at run time"):
        there(world.cached)


def test_the_folder_and_the_variables_follow_the_caller_but_not_to_a_cluster(there, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRICE", "a private value")
    world.environ = os.environ
    job = partial(world.look, "os.getcwd(), environ.get('PRICE')")
    assert there(job) == (str(tmp_path), "a private value")
    world.ACCOUNT |= {"login": "me:a private value", "pay": 7}
    for_a_cluster = pack(partial(world.look, "ACCOUNT"), same_machine=False)
    assert b"a private value" not in for_a_cluster
    monkeypatch.delenv("PRICE")
    assert there(job)[1] is None
    assert there(lambda: pickle.loads(for_a_cluster)()) == {"login": "me:", "pay": 7}


def test_the_callers_classes_come_back_as_themselves_and_unchanged(there, world):
    class LocalError(Exception):
        def method(self): ...

    def fail():
        raise LocalError(world.World())

    before = [dict(vars(kind)) for kind in (LocalError, world.World)]
    with pytest.raises(LocalError) as caught:
        there(fail)
    assert type(caught.value.args[0]) is world.World
    assert all(value is vars(LocalError)[name] for name, value in before[0].items())
    assert all(value is vars(world.World)[name] for name, value in before[1].items())
