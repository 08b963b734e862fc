"""One device model's table during a run: the previous winners that it holds, and the new ones that it takes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tuner.core import Device, Entry, describe_config, entry_key
from tuner.core.campaign import Campaign, Settings
from tuner.core.problem import Problem
from tuner.core.space import config_key
from tuner.core.trial import EntryKey
from tuner.lookup import Table, is_same_driver
from tuner.model.whole_campaign import WholeCampaign
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.node_names import use_of
from tuner.store.ranged_entries import is_ranged, single_size_entries
from tuner.store.records import Tuning
from tuner.store.tables import load_table, standalone_entries, table_of, update_table, updated_entries
from tuner.support.units import format_ns

# The user is told why, where an entry gives way to one with more than this multiple of its time.
_MUCH_SLOWER = 1.2


class TablePublisher:
    """The writer of one device model's table, which also knows the winners from before this run."""

    def __init__(
        self, campaign: Campaign, folder: Folder, store: Store, device: Device, notify: Callable[[str], None]
    ) -> None:
        self.path = folder.table(device)
        self._device = device
        self._notify = notify

        # The problems of a model that this run leaves out. Entries that they have already get their nodes' names.
        self._unchosen = [(problem.as_dict(), use_of(problem, campaign.model)) for problem in campaign.unchosen]
        self._stored: Sequence[Entry] = store.entries(device)
        self._previous = {entry_key(entry): entry for entry in (*self._stored, *table_entries(self.path))}

        lacks_model = device.reported_name and self.path.exists() and "model" not in load_table(self.path).device
        if lacks_model and not isinstance(campaign, WholeCampaign):
            update_table(self.path, device)  # Write its model into it, so that no other model takes it too.

        timed_on = {str(entry.get("driver")) for entry in self._previous.values()}
        if drivers := sorted(each for each in timed_on if not is_same_driver(each, device.driver)):
            notify(
                f"the table has entries from driver {', '.join(drivers)}, and this is {device.driver}. They stay "
                "usable; the problems of this campaign are measured again"
            )

    def previous(self, problem: Problem, settings: Settings, others: Sequence[Entry]) -> list[Entry]:
        """Return the table's own winner, and those among `others` in either cache mode."""
        asked = {"cache": settings.cache, "objective": settings.objectives[0].key, "arguments": problem.arguments}
        key = entry_key({"problem": problem.as_dict(), **asked})
        return [entry for entry in (self._replaced(key), *others) if entry and entry_key(entry).problem == key.problem]

    def _replaced(self, key: EntryKey) -> Entry | None:
        """Return the entry that one with this key replaces. An entry without its arguments' sizes stands for any."""
        return self._previous.get(key) or self._previous.get(key.question)

    def publish(self, *tunings: Tuning) -> None:
        """Put tunings' winners in the table. Where one has none, take out a previous winner that has failed."""
        failed = []
        for tuning in tunings:
            old = self._replaced(tuning.key)
            if old and tuning.entry:
                is_timed = not (tuning.key.objective or is_ranged(old))
                if is_timed and tuning.entry["median_ns"] > _MUCH_SLOWER * old["median_ns"]:
                    self._explain_loss(tuning, old, tuning.entry)
            elif old and any(map(tuning.has_failed, single_size_entries([old]))):
                self._notify(f"{tuning.label}: the previous winner now fails, so it leaves the table")
                self._stored = [entry for entry in self._stored if entry_key(entry) != entry_key(old)]
                failed.append(old)

        if winners := [tuning.entry for tuning in tunings if tuning.entry]:
            update_table(self.path, self._device, put=winners, restore=self._stored, drop=failed, offer=self._unchosen)
        elif failed:
            update_table(self.path, self._device, drop=failed)

    def preview(self, winners: Sequence[Entry]) -> Table:
        """Return the table that publishing these winners would leave, without writing it."""
        return table_of(updated_entries(self.path, put=winners, restore=self._stored), self._device)

    def _explain_loss(self, tuning: Tuning, old: Entry, new: Entry) -> None:
        """Say why a faster entry is replaced, unless its config was timed again and is no longer faster."""
        measured = [trial.candidate for trial in tuning.trials if trial.id not in tuning.inherited]
        old_values = config_key(old["config"])
        was_timed = any(each.kernel == old["kernel"] and old_values <= config_key(each.config) for each in measured)

        has_failed = tuning.has_failed(old)
        if has_failed or not was_timed:
            times = f"{format_ns(old['median_ns'])} is replaced by one of {format_ns(new['median_ns'])}"
            cause = "now fails" if has_failed else "is no longer in the space, or does not fit"
            self._notify(f"{tuning.label}: the entry of {times}, since {describe_config(old['config'])} {cause}")


def table_entries(path: Path) -> Sequence[Entry]:
    """Return a table's entries, or none where there is no table yet."""
    return standalone_entries(load_table(path)) if path.exists() else []
