"""The installed package, and the copy of the book that it writes out."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import nbformat
import pytest

from tools.notebooks import BOOK, ROOT, notebooks
from utils import command
from utils.chapters import find_book

EXAMPLE = """
from utils import evaluate, load_chapter, load_policy, sweep, train

ppo = load_chapter("policy_gradients").ppo
run = train(ppo, "CartPole-v1", steps=50_000, seed=0, gamma=0.98)
assert run.policy.act([0.0, 0.0, 0.1, 0.0]) in (0, 1)
assert evaluate(run.policy, "CartPole-v1", episodes=20).mean() > 400
run.resume(steps=20_000)
run.policy.save("cartpole.pt"); load_policy("cartpole.pt")
sweep({"PPO": ppo}, "CartPole-v1", steps=50_000, seeds=5).plot()
"""


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_writes_every_source_and_no_cache(tmp_path):
    command.main([str(folder := tmp_path / "my book" / "new")])
    written = files_in(folder)
    needed = [*notebooks(), *BOOK.glob("**/*.md"), *BOOK.glob("_static/*"), *BOOK.glob("appendix/data/**/*.*")]
    needed += [*BOOK.glob("_ext/*.py"), ROOT / "_config.yml", ROOT / "_toc.yml"]
    assert all(written[path.relative_to(ROOT)] == path.read_bytes() for path in needed)
    assert not [path for path in written if path.suffix == ".pyc"]


def test_the_command_restores_missing_files_and_overwrites_none(tmp_path, capsys):
    command.main([str(tmp_path)])
    (tmp_path / "_config.yml").write_text("mine")
    (tmp_path / "book" / "notes.md").write_text("mine too")
    before = files_in(tmp_path)
    (tmp_path / "book" / "index.md").unlink()
    capsys.readouterr()
    command.main([str(tmp_path)])
    assert files_in(tmp_path) == before
    assert capsys.readouterr().out.splitlines()[:2] == [
        f"Files written to {tmp_path}: 1.",
        "Kept your _config.yml, which differs from the book's.",
    ]


def test_the_command_refuses_a_file_for_a_folder(tmp_path):
    (file := tmp_path / "notes").write_text("mine")
    with pytest.raises(SystemExit, match="name another folder"):
        command.main([str(file)])
    assert file.read_text() == "mine"


def test_a_readers_copy_is_found_from_anywhere_inside_it(tmp_path):
    command.write_out(copy := tmp_path / "copy")
    (copy / "experiments").mkdir()
    for inside in (".", "book", "book/appendix", "experiments"):
        assert find_book(copy / inside) == copy / "book"
    (tmp_path / "book").mkdir()
    (tmp_path / "book" / "01_another_book.ipynb").touch()
    assert find_book(tmp_path) == BOOK


def test_another_users_copy_is_not_run(tmp_path, monkeypatch):
    command.write_out(tmp_path)
    stat = Path.stat

    def with_another_owner(path, **options):
        fields = list(stat(path, **options))
        fields[4] += path == tmp_path / "book"
        return os.stat_result(fields)

    monkeypatch.setattr(Path, "stat", with_another_owner)
    assert find_book(tmp_path) == BOOK


def run(*arguments, cwd):
    result = subprocess.run(arguments, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new repository, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "Test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.whl"))


def install(folder, *what):
    """Makes a new environment, and returns the folder of its programs."""
    venv.create(folder / "env", with_pip=True)
    programs = folder / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(programs / "pip", "install", "--no-compile", "--constraint", ROOT / "requirements.txt", *what, cwd=folder)
    return programs


@pytest.mark.slow
def test_the_wheel_carries_the_sources_and_nothing_else(wheel):
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / "utils").rglob("*.py")}
    shipped = {f"utils/shipped/{path.as_posix()}" for path in command.source_files()}
    carried = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert carried == modules | shipped | {"utils/py.typed"}


@pytest.mark.slow
def test_installed_from_git_it_runs_the_examples(repository, tmp_path):
    programs = install(tmp_path, f"git+{repository.as_uri()}")
    readme = (ROOT / "README.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    run(programs / "python", "-c", EXAMPLE + readme, cwd=tmp_path)
    run(programs / "deep-rl-book", "copy", cwd=tmp_path)
    assert set(files_in(tmp_path / "copy")) == set(command.source_files())


@pytest.mark.slow
def test_installed_from_the_wheel_it_writes_a_book_that_executes_and_builds(wheel, tmp_path):
    programs = install(tmp_path, f"{wheel}[book]")
    run(programs / "python", "-c", EXAMPLE, cwd=tmp_path)
    run(programs / "deep-rl-book", copy := tmp_path / "my book", cwd=tmp_path)

    chapter = nbformat.read(path := copy / "book" / "01_policy_gradients.ipynb", as_version=4)
    chapter.cells.append(nbformat.v4.new_code_cell("EDITED = True", metadata={"tags": ["export"]}))
    nbformat.write(chapter, path)
    edited = "from utils import load_chapter; print(hasattr(load_chapter('policy_gradients'), 'EDITED'))"
    assert run(programs / "python", "-c", edited, cwd=copy / "book" / "appendix") == "True\n"
    assert run(programs / "python", "-c", edited, cwd=tmp_path) == "False\n"

    # The primer as far as its first picture. Whole notebooks run under nbval, and as Colab copies.
    primer = nbformat.read(copy / "book" / "00_primer.ipynb", as_version=4)
    primer.cells = primer.cells[: 1 + next(n for n, cell in enumerate(primer.cells) if cell.get("outputs"))]
    nbformat.write(primer, copy / "book" / "start.ipynb")
    run(programs / "jupyter-execute", "start.ipynb", cwd=copy / "book")

    run(programs / "jupyter-book", "build", ".", "--warningiserror", "--nitpick", "--keep-going", "--quiet", cwd=copy)
    assert {path.name for path in copy.glob("_build/html/colab/*")} == {path.name for path in notebooks()}
