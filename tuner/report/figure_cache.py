"""The report's figures as files. Drawing is most of a report's time, so those whose trials are the same are kept."""

import base64
import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.core.identity import digest
from tuner.report.text_cache import stamp_of
from tuner.store.records import Tuning
from tuner.support.files import safe_name, write_atomically

if TYPE_CHECKING:
    from tuner.report.canvas import Chart

# Each file ends with a comment: a hash of what it was drawn from, and the names of the figures drawn along with it.
_STAMP = re.compile(r"<!-- opencl-tuner (\w+) ([\w ,-]+) -->\n\Z")


class FigureCache:
    """A report's folder of figures, which draws a figure only where its trials have changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stored: set[str] = set()
        self._wanted: set[str] = set()
        for path in folder.glob("*.svg"):
            with contextlib.suppress(OSError, ValueError):
                if _STAMP.search(path.read_text(encoding="utf-8")):
                    self._stored.add(path.name)

    def images(
        self, title: str, key: object, tunings: Sequence[Tuning], draw: "Callable[[], Mapping[str, Chart | None]]"
    ) -> dict[str, str]:
        """Return data URLs, by name, of the figures that `draw` makes from `tunings`.

        `title` names their files, and `key` tells equal titles apart.
        """
        stem = f"{safe_name(title.replace('×', 'x'))}--{digest(key)[:6]}--"
        stamp = stamp_of(tunings)

        texts = self._kept(stem, stamp)
        if texts is None:
            figures = {name: figure for name, figure in draw().items() if figure}
            mark = f"<!-- opencl-tuner {stamp} {','.join(figures)} -->\n"
            texts = {name: _compact(figure._repr_svg_()) + mark for name, figure in figures.items()}
            for name, text in texts.items():
                write_atomically(self._folder / f"{stem}{name}.svg", text, durable=False)

        self._wanted |= {f"{stem}{name}.svg" for name in texts}
        return {name: _data_url(text) for name, text in texts.items()}

    def tidy(self) -> None:
        """Remove the figures that this report did not ask for. Files without our stamp are the user's, and stay."""
        for name in self._stored - self._wanted:
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()

    def _kept(self, stem: str, stamp: str) -> dict[str, str] | None:
        """Return the stored figures of a stem, by name; or None unless all of them are there and have this stamp."""
        texts = {}
        for name in self._stored:
            if name.startswith(stem):
                with contextlib.suppress(OSError, ValueError):
                    texts[name] = (self._folder / name).read_text(encoding="utf-8")

        marks = {name: _STAMP.search(text) for name, text in texts.items()}
        current = {name: mark[2].split(",") for name, mark in marks.items() if mark and mark[1] == stamp}
        kinds = next(iter(current.values()), None)
        if kinds is None or any(f"{stem}{kind}.svg" not in current for kind in kinds):
            return None
        return {kind: texts[f"{stem}{kind}.svg"] for kind in kinds}


def _data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _compact(svg: str) -> str:
    """Return an SVG without its indentation, and with its shapes' coordinates cut to a hundredth of a point."""
    tight = re.sub(r"<(path|use) [^>]*>", lambda tag: re.sub(r"(\.\d\d)\d{2,}", r"\1", tag[0]), svg)
    return re.sub(r"\n +<", "\n<", tight)
