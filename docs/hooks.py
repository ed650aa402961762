"""Lets MkDocs build pages that are written to be read as plain Markdown in the repository.

The README becomes the home page, and its links give the menu's order. A file outside docs/ that a page links
to, such as an example, becomes a page too.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
README = ROOT / "README.md"
# Code is matched only so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(
    r"^```.*?^```|`[^`\n]*`|\]\((?!\w+:|#)(?P<target>[^)#\s]+)", re.DOTALL | re.MULTILINE
)


def on_files(files, config):
    pages = [README, *sorted(DOCS.rglob("*.md"))]
    waiting, added = [README, *(target for page in pages for target in targets(page))], set()
    for source in waiting:  # the list grows as it is walked
        if source.is_relative_to(DOCS) or source in added:
            continue
        added.add(source)
        if source.suffix == ".md":
            waiting += targets(source)
            content = relink(source.read_text("utf-8"), source)
        elif source.is_dir():
            children = sorted(source.glob("*.py"))
            waiting += children
            items = "".join(f"- [{child.name}]({child})\n" for child in children)
            content = relink(f"# {source.relative_to(ROOT)}\n\n{items}", source)
        else:
            code = source.read_text("utf-8")
            content = f"# `{source.relative_to(ROOT)}`\n\n````{source.suffix[1:]}\n{code}````\n"
        files.append(
            File.generated(config, address(source), content=content, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    # A page that the README does not list comes last. The README's table is the last place that names a page.
    listed = dict.fromkeys(reversed([page for page in targets(README) if page in pages]))
    config.nav = [{"Home": "index.md"}, *map(address, dict.fromkeys([*reversed(listed), *pages[1:]]))]
    return files


def on_page_markdown(markdown, page, config, files):
    return markdown if page.file.generated_by else relink(markdown, DOCS / page.file.src_uri)


def address(source):
    """Where a file of the repository stands in the manual."""
    if source == README:
        return "index.md"
    if source.is_relative_to(DOCS):
        return source.relative_to(DOCS).as_posix()
    return f"source/{source.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def target_of(match, page):
    """The file that a link leads to. None leaves the link as it is, for MkDocs to report if it is broken."""
    target = match["target"] and (page.parent / match["target"]).resolve()
    return target if target and target.exists() and target.is_relative_to(ROOT) else None


def targets(page):
    found = (target_of(match, page) for match in CODE_OR_LINK.finditer(page.read_text("utf-8")))
    return [target for target in found if target]


def relink(markdown, page):
    def replace(match):
        if not (target := target_of(match, page)):
            return match[0]
        return "](" + Path(os.path.relpath(address(target), Path(address(page)).parent)).as_posix()

    return CODE_OR_LINK.sub(replace, markdown)
