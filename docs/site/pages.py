"""MkDocs hooks: the site's pages that are no files of docs/, and links that leave that folder.

index.md, changelog.md    the README and the changelog
examples/                 the checkout's examples, as text files
reference/commands.md     its file's introduction, and then each command's own help
reference/api.md          its file's introduction, and then each public name's docstring
"""

import importlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

from tuner.cli import app

_ROOT = Path(__file__).parents[2]
_OUTER_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
_EXAMPLE_SUFFIXES = (".py", ".c", ".cl", ".toml", ".json")
_PUBLIC_MODULES = ("tuner", "tuner.ops", "tuner.lookup", "tuner.observers", "tuner.search", "tuner.compat.kernel_tuner")
_HELP_COLUMNS = 100
# The path in a Markdown link to a file of the checkout.
_LINK = re.compile(r"(?<=\]\()(?!https?:)[\w./-]+(?=[#)])")


def on_files(files: Files, config: Any) -> Files:
    for source, page in _OUTER_PAGES.items():
        files.append(File.generated(config, page, abs_src_path=str(_ROOT / source)))
    for example in (_ROOT / "examples").rglob("*"):
        if example.suffix in _EXAMPLE_SUFFIXES and "results" not in example.parts:
            name = _place_in_site(example.relative_to(_ROOT).as_posix())
            files.append(File.generated(config, name, abs_src_path=str(example)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    source_folder = Path(page.file.abs_src_path).parent.relative_to(_ROOT).as_posix()
    site_folder = posixpath.dirname(page.file.src_uri) or "."

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(source_folder, link[0]))
        return posixpath.relpath(_place_in_site(target), site_folder)

    markdown = _LINK.sub(moved, markdown).replace("```output", "```text")
    if page.file.src_uri == "reference/commands.md":
        markdown += "".join(_command_sections(typer.main.get_command(app), "tuner", None))
    if page.file.src_uri == "reference/api.md":
        markdown += "".join(_api_sections())
    return markdown


def _place_in_site(path: str) -> str:
    """Return where a file of the checkout is in the site. A browser shows an example only if its name ends in .txt."""
    if path.startswith("examples/"):
        return f"{path}.txt"
    return _OUTER_PAGES.get(path, path.removeprefix("docs/"))


def _command_sections(command: Any, name: str, parent: Any) -> Iterator[str]:
    last_word = name.split()[-1]
    context = command.context_class(command, info_name=last_word, parent=parent, terminal_width=_HELP_COLUMNS)
    yield f"\n## {name}\n\n```text\n{command.get_help(context)}\n```\n"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _command_sections(inner, f"{name} {word}", context)


def _api_sections() -> Iterator[str]:
    for module in _PUBLIC_MODULES:
        yield f"\n## {module}\n"
        for name in importlib.import_module(module).__all__:
            yield f"\n::: {module}.{name}\n    options:\n      heading_level: 3\n"
