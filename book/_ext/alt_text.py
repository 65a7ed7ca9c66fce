"""A Sphinx extension that gives each picture its alt text, which MyST-NB does not take from an output.

A `Picture` displays as two outputs: the image, and then its description as hidden HTML.
"""

import html
import re
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

DESCRIPTION = re.compile(r'<span class="alt-text [^>]*>(.*)</span>', re.DOTALL)


def describe_images(app: Sphinx, doctree: nodes.document) -> None:
    image = None
    for node in list(doctree.findall(lambda node: isinstance(node, nodes.image | nodes.raw))):
        if isinstance(node, nodes.image):
            image = node
        elif image is not None and (description := DESCRIPTION.search(node.astext())):
            image["alt"] = html.unescape(description[1])
            output = node.parent.parent
            output.parent.remove(output)


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("doctree-read", describe_images)
    return {"parallel_read_safe": True}
