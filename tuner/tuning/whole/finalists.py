"""What goes into the last stage of tuning a whole model, and what comes out of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tuner.core import Entry
from tuner.lookup import Table
from tuner.store.model_runs import ModelRun
from tuner.tuning.winners.confirmation import Confirmed


class Finalists(NamedTuple):
    """One problem's confirmed configs, and the entry of the fastest alone. Both are None where nothing worked."""

    tuning_id: int
    confirmed: Confirmed | None
    entry: Entry | None


class ModelEntrants(NamedTuple):
    """Each problem's finalists, in the campaign's order. `table_with` gives the table that some winners would leave."""

    finalists: Sequence[Finalists]
    table_with: Callable[[Sequence[Entry]], Table]


class ModelVerdict(NamedTuple):
    """A whole model's check, and the entries that it ran with, by their problems' places in the campaign."""

    run: ModelRun
    entries: Mapping[int, Entry]
