"""The manual's examples run, and the API page has no blank entry."""

import ast
import inspect
import re

import pytest
from matplotlib import pyplot as plt

import utils
from tests.algorithms import CHAPTER_OF, algorithm
from utils.chapters import BOOK


def undocumented(thing):
    """Read from the source, because Python makes up a docstring for a data class or a named tuple that has none."""
    (node,) = ast.parse(inspect.getsource(thing)).body
    members = [each for each in node.body if isinstance(each, ast.FunctionDef)] if inspect.isclass(thing) else []
    return [each.name for each in [node, *members] if not each.name.startswith("_") and not ast.get_docstring(each)]


def test_every_public_name_and_method_has_a_docstring():
    public = [getattr(utils, name) for name in utils.__all__]
    defined = [each for each in public if inspect.isclass(each) or inspect.isfunction(each)]
    assert utils.Report in defined
    assert [name for each in defined for name in undocumented(each)] == []


@pytest.mark.parametrize("name", CHAPTER_OF)
def test_an_algorithms_docstring_explains_each_setting(name):
    _, *settings = inspect.signature(function := algorithm(name)).parameters
    assert [each for each in settings if not re.search(rf"^\s*{each}: \S", function.__doc__, re.MULTILINE)] == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_examples_run_on_a_small_budget(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (BOOK / "appendix/helpers.md").read_text(encoding="utf-8"), re.DOTALL)
    source, names = "\n".join(block for block in blocks if "SCHEDULER" not in block), {"__name__": "__main__"}
    monkeypatch.chdir(tmp_path)
    exec(re.sub(r"\bsteps=[\d_]+", "steps=2000", source), names)
    plt.close("all")
    run, frame = names["run"], names["frame"]
    assert names["actions"].tolist() == [run.policy.act([0.0, 0.0, 0.1, 0.0])]
    assert frame[frame.curve == "return"].value.tolist() == run.history.curve("return")[1].tolist()
    assert utils.evaluate(utils.load_policy("best.pt"), "CartPole-v1").mean() == max(
        names["watched"].history.curve("evaluation")[1]
    )
    assert all(trial.intermediate_values for trial in names["study"].trials)
    assert b"clip_fraction" in next((tmp_path / "logs").iterdir()).read_bytes()
    assert len(utils.load_sweep("runs").scores("PPO")) == 5
