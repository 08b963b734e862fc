"""The report's figures as files. Drawing is most of a report's time, so those whose trials are the same are kept."""

import base64
import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.core.identity import digest
from tuner.store.records import Tuning
from tuner.support.files import safe_name, write_atomically

if TYPE_CHECKING:
    from tuner.report.canvas import Chart

_STAMP = re.compile(r"<!-- opencl-tuner (\w+) ([\w ,-]+) -->\n\Z")
# Figures that older code drew are not kept.
_CODE = digest([path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))])


class FigureCache:
    """It owns a report's folder of figures, and draws a figure only where its trials have changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stored: dict[str, str] = {}
        self._wanted: set[str] = set()
        for path in folder.glob("*.svg"):
            with contextlib.suppress(OSError, ValueError):
                if _STAMP.search(text := path.read_text(encoding="utf-8")):
                    self._stored[path.name] = text

    def images(
        self, title: str, key: object, tunings: Sequence[Tuning], draw: "Callable[[], Mapping[str, Chart | None]]"
    ) -> dict[str, str]:
        """Return data addresses, by name, of the figures that `draw` makes from `tunings`. `key` tells equal titles
        apart.
        """
        stem = f"{safe_name(title.replace('×', 'x'))}--{digest(key)[:6]}--"
        stamp = digest(
            [_CODE, [[t.id, t.run.started, t.entry, t.details, len(t.trials), len(t.failures)] for t in tunings]]
        )
        texts = self._kept(stem, stamp)
        if texts is None:
            figures = {name: figure for name, figure in draw().items() if figure}
            mark = f"<!-- opencl-tuner {stamp} {','.join(figures)} -->\n"
            texts = {name: _compact(figure._repr_svg_()) + mark for name, figure in figures.items()}
            for name, text in texts.items():
                write_atomically(self._folder / f"{stem}{name}.svg", text, durable=False)
        self._wanted |= {f"{stem}{name}.svg" for name in texts}
        return {n: f"data:image/svg+xml;base64,{base64.b64encode(t.encode()).decode()}" for n, t in texts.items()}

    def tidy(self) -> None:
        """Remove the figures of earlier reports. Files without our stamp are the user's."""
        for name in self._stored.keys() - self._wanted:
            with contextlib.suppress(OSError):
                (self._folder / name).unlink()

    def _kept(self, stem: str, stamp: str) -> dict[str, str] | None:
        marks = {name: _STAMP.search(text) for name, text in self._stored.items() if name.startswith(stem)}
        current = {name: mark[2].split(",") for name, mark in marks.items() if mark and mark[1] == stamp}
        kinds = next(iter(current.values()), None)
        if kinds is None or any(f"{stem}{kind}.svg" not in current for kind in kinds):
            return None
        return {kind: self._stored[f"{stem}{kind}.svg"] for kind in kinds}


def _compact(svg: str) -> str:
    """Return an SVG without its indentation, and with coordinates to a hundredth of a point. Only the inside of tags is
    touched.
    """
    tight = re.sub(r"<(path|use) [^>]*>", lambda tag: re.sub(r"(\.\d\d)\d{2,}", r"\1", tag[0]), svg)
    return re.sub(r"\n +<", "\n<", tight)
