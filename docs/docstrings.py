"""Teaches mkdocstrings two habits of this project's docstrings, which read well in `help()`."""

import re

import griffe

EXAMPLE = re.compile(r"^( *)>>> .*(?:\n.+)*", re.MULTILINE)
SHARED_ENTRY = re.compile(r"^    (\w+)((?:, \w+)+)(: .*(?:\n {8}.*)*)", re.MULTILINE)


class Habits(griffe.Extension):
    """A `>>>` example becomes a block of code, and an entry such as `past, future: ...` one entry a name."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = EXAMPLE.sub(r"\1```pycon\n\g<0>\n\1```", obj.docstring.value)
            obj.docstring.value = SHARED_ENTRY.sub(split_entry, text)


def split_entry(match):
    first, others, text = match.groups()
    return f"    {first}{text}" + "".join(f"\n    {name}: see `{first}`." for name in others.split(", ")[1:])
