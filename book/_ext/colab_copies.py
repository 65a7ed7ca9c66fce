"""A Sphinx extension that writes a stand-alone copy of each notebook, and links it at the top of the notebook's page.

Colab opens notebooks from GitHub repositories, and not from other sites. So "Open in Colab" needs the environment
variable BOOK_REPOSITORY, as owner/name, and the copies on that repository's branch `colab-copies`.
"""

import base64
import html
import io
import json
import os
import posixpath
import re
import shutil
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from docutils import nodes
from packaging.requirements import Requirement
from sphinx.application import Sphinx
from sphinx.errors import ConfigError

from utils.chapters import CHAPTERS, PACKAGE

BRANCH = "colab-copies"
LINK_TO_A_PAGE = re.compile(r"\[([^\[\]]*)\]\(([\w./-]+\.(?:md|ipynb))(#[\w-]*)?\)")
Json = dict[str, Any]


def read(path: Path) -> Json:
    return json.loads(path.read_text(encoding="utf-8"))


def tags(cell: Json) -> set[str]:
    return set(cell["metadata"].get("tags", []))


def requirements() -> list[str]:
    """The package's own, without the two that Colab's copy must leave as they are."""
    every = map(Requirement, metadata.requires("deep-rl-derived") or [])
    return [f"{each.name}{each.specifier}" for each in every if not each.marker and each.name not in {"numpy", "torch"}]


def definitions(chapter: Path) -> bytes:
    """A chapter with only its exported code. The other cells stay, empty, so that tracebacks number cells rightly."""
    empty = {"cell_type": "markdown", "metadata": {}, "source": ""}
    cells = [cell | {"outputs": []} if "export" in tags(cell) else empty for cell in read(chapter)["cells"]]
    return json.dumps({"cells": cells}).encode()


def archive(book: Path, with_data: bool) -> str:
    modules = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "shipped")]
    files = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in modules}
    files |= {f"book/{path.name}": definitions(path) for path in book.glob(CHAPTERS)}
    if with_data:
        data = [path for path in (book / "appendix" / "data").rglob("[!.]*") if path.is_file()]
        files |= {path.relative_to(book.parent).as_posix(): path.read_bytes() for path in data}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
        for name in sorted(files):
            zipped.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    return base64.b64encode(packed.getvalue()).decode()


def setup_cell(book: Path, with_data: bool) -> Json:
    function = Path(__file__).with_name("colab_setup.py").read_text(encoding="utf-8")
    call = f"set_up_book(\n    {requirements()!r},\n    {archive(book, with_data)!r},\n)"
    return {
        "cell_type": "code",
        "id": "set-up",
        "metadata": {"cellView": "form", "jupyter": {"source_hidden": True}},
        "source": f"# @title Set up: unpack the book's helpers, and install what is missing\n{function}\n\n{call}",
        "execution_count": None,
        "outputs": [],
    }


def standalone(path: Path, book: Path, repository: str = "") -> Json:
    """The notebook at `path`, changed to need no other file."""
    folder = path.parent.relative_to(book.parent).as_posix()

    def relink(link: re.Match[str]) -> str:
        page = posixpath.normpath(f"{folder}/{link[2]}")
        return f"[{link[1]}](https://github.com/{repository}/blob/HEAD/{page})" if repository else link[1]

    notebook = read(path)
    cells = [cell | {"source": "".join(cell["source"])} for cell in notebook["cells"] if "guard" not in tags(cell)]
    for cell in cells:
        if cell["cell_type"] == "markdown":
            cell["source"] = LINK_TO_A_PAGE.sub(relink, cell["source"])
        elif tags(cell) & {"hide-input", "hide-cell"} and not cell["source"].startswith(("%%", "# @title")):
            # Colab folds only a form, which this comment makes of a cell.
            cell["source"], cell["metadata"]["cellView"] = f"# @title\n{cell['source']}", "form"
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    with_data = any(re.search(r"\bBOOK\b", cell["source"]) for cell in code)
    cells.insert(cells.index(code[0]) if code else len(cells), setup_cell(book, with_data))
    return notebook | {"cells": cells}


def links(name: str, page: str, repository: str) -> str:
    """The HTML under the title of `page`, whose copy is called `name`."""
    copy = posixpath.relpath(f"colab/{quote(name)}", posixpath.dirname(page) or ".")
    download = f'<a href="{copy}" download="{html.escape(name)}">Download for Colab</a>'
    if not repository:
        return f'<p class="colab">{download} <span>Upload it there, and choose Run all.</span></p>'
    address = f"https://colab.research.google.com/github/{repository}/blob/{BRANCH}/{quote(name)}"
    return f'<p class="colab"><a href="{address}">Open in Colab</a> {download}</p>'


def repository_from_environment() -> str:
    repository = os.environ.get("BOOK_REPOSITORY", "")
    if repository and not re.fullmatch(r"[\w-]+/[\w.-]+", repository, re.ASCII):
        raise ConfigError(f"BOOK_REPOSITORY is {repository!r}: set it to a GitHub repository's owner/name.")
    return repository


def add_links(app: Sphinx, doctree: nodes.document, page: str) -> None:
    path, title = Path(app.env.doc2path(page)), doctree.next_node(nodes.title)
    if app.builder.name == "html" and path.suffix == ".ipynb" and title is not None:
        title.parent.insert(1, nodes.raw("", links(path.name, page, app.config.colab_repository), format="html"))


def write_copies(app: Sphinx, error: Exception | None) -> None:
    if error or app.builder.name != "html":
        return
    folder = Path(app.outdir) / "colab"
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    for path in (Path(app.env.doc2path(page)) for page in app.env.found_docs):
        if path.suffix == ".ipynb":
            copy = standalone(path, Path(app.srcdir) / "book", app.config.colab_repository)
            (folder / path.name).write_text(json.dumps(copy, indent=1), encoding="utf-8")


def setup(app: Sphinx) -> Json:
    app.add_config_value("colab_repository", repository_from_environment(), "html")
    app.connect("doctree-resolved", add_links)
    app.connect("build-finished", write_copies)
    return {"parallel_read_safe": True}
