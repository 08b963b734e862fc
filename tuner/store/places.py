"""Which stored tunings replace which. A later tuning replaces an earlier one that has the same *place*."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tuner.core.objective import objectives_of

Row = Mapping[str, Any]
"""A row of `tunings`, joined with that of its run."""


class Place(NamedTuple):
    """The device model and the question that a tuning answers. `arguments` has a user's kernel's sizes, if stored."""

    platform: str
    name: str
    problem: str
    cache: str
    objective: str
    arguments: str

    @classmethod
    def of(cls, row: Row) -> "Place":
        objective = objectives_of(json.loads(row["settings"]))[0].key
        arguments = json.loads(row["details"]).get("arguments", "")
        return cls(row["platform"], row["name"], row["problem"], row["cache"], objective, arguments)

    @property
    def without_arguments(self) -> "Place":
        """The place of a tuning that did not store its arguments' sizes, which one with any sizes replaces."""
        return self._replace(arguments="")


def last_of_each_place(rows: Iterable[Row]) -> list[Row]:
    """Return the rows that no later one replaces, in their order."""
    last: dict[Place, Row] = {}
    for row in rows:
        place = Place.of(row)
        last.pop(place, None)
        last.pop(place.without_arguments, None)
        last[place] = row
    return list(last.values())


def latest_with_standing_entries(rows: Iterable[Row]) -> list[Row]:
    """Return each place's last row. One that is unfinished takes the entry of the row that it replaces."""
    latest: dict[Place, Row] = {}
    for row in rows:
        place = Place.of(row)
        if place.arguments and place.without_arguments in latest:
            latest[place] = latest.pop(place.without_arguments)

        if not row["finished"] and place in latest:
            latest[place] = {**row, "entry": latest[place]["entry"]}
        else:
            latest[place] = row
    return list(latest.values())
