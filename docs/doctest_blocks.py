"""A Griffe extension for the API reference: it sets docstrings' examples as code, where Markdown would see quotes."""

import re
from typing import Any

import griffe


class DoctestBlocks(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)
