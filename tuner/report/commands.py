"""The shell commands that go on from a stored run. Each is empty where nothing that was stored can repeat the run."""

import glob
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuner.core.invocation import ONLY_VARIABLE, TRIALS_VARIABLE, Argument
from tuner.store.records import Run, Tuning
from tuner.support.labels import typed_label

# No machine's address is stored, so a command reads it from one of these shell variables.
ADDRESS_VARIABLES = {"--at": "AT", "--scheduler": "SCHEDULER"}
_BUDGET = ("--trials", "--time", "--patience")
_SELECTION = ("--only", "--top")


@dataclass(frozen=True)
class Commands:
    """A writer of commands.

    Attributes:
        root: The folder that holds results/, as seen from where the commands will run.
        names_devices: Whether a command names its device even where its run did not, as a store of several needs.
        addresses: The values of `--at` and `--scheduler`, where they are at hand.
    """

    root: Path = Path()
    names_devices: bool = False
    addresses: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def search_one(self, run: Run, tuning: Tuning, trials: int) -> str:
        """Return the command that takes one problem's search on to so many trials."""
        label = glob.escape(typed_label(tuning.plain_label))
        if not run.invocation.arguments:
            return self._script(run, {TRIALS_VARIABLE: str(trials), ONLY_VARIABLE: label})

        # Equal layers are one problem, so any one of its nodes stands for all.
        nodes = tuning.details["nodes"]
        only = Argument("--only", glob.escape(nodes[0]) if nodes else label)
        return self._tuner_run(run, (*_BUDGET, *_SELECTION), [only, *_budget(run, trials)])

    def search_all(self, run: Run, trials: int) -> str:
        """Return the command that takes the search of each of a run's problems on to so many trials."""
        if not run.invocation.arguments:
            return self._script(run, {TRIALS_VARIABLE: str(trials)})
        return self._tuner_run(run, _BUDGET, _budget(run, trials))

    def without_selection(self, run: Run) -> str:
        """Return the command that also tunes what a run's `--only` or `--top` left out."""
        return self._tuner_run(run, _SELECTION, [])

    def with_precision(self, run: Run, options: Mapping[str, str]) -> str:
        """Return a run's command with another `--dtype` or `--math`. A math belongs to its dtype, so it is dropped."""
        added = [Argument(f"--{name}", value) for name, value in options.items()]
        return self._tuner_run(run, ["--math", *(each.flag for each in added)], added)

    def _tuner_run(self, run: Run, dropped: Sequence[str], added: Sequence[Argument]) -> str:
        invocation = run.invocation
        if not invocation.arguments:
            return ""

        arguments = [*(each for each in invocation.arguments if each.flag not in dropped), *added]
        if self.names_devices or invocation.chose_device or invocation.address_flag:
            arguments.append(Argument("--device", run.device))
        if self.root != Path():
            arguments.append(Argument("--dir", str(self.root)))
        flag = invocation.address_flag
        arguments += [Argument(flag, address) for address in self.addresses.get(flag, ())]

        command = shlex.join(["tuner", "run", *(word for each in arguments for word in self._words(each))])
        if flag and not self.addresses.get(flag):
            command += f' {flag} "${{{ADDRESS_VARIABLES[flag]}:?}}"'
        return command

    def _words(self, argument: Argument) -> list[str]:
        value = argument.text + (self._from_here(argument.path) if argument.path else "")
        if not argument.flag:
            return [_as_operand(value)]
        return [argument.flag, value] if value else [argument.flag]

    def _script(self, run: Run, variables: Mapping[str, str]) -> str:
        if not run.invocation.script:
            return ""
        first, *rest = run.invocation.script
        assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        command = f"{assignments} {shlex.join(['python', first if first == '-m' else _as_operand(first), *rest])}"

        folder = self._from_here(run.invocation.script_folder)
        return command if folder == "." else f"(cd {shlex.quote(_as_operand(folder))} && {command})"

    def _from_here(self, path: str) -> str:
        """Return a path that is relative to the root as one that is relative to where the command runs."""
        return path if self.root == Path() else os.path.relpath(self.root.resolve() / path)


def _budget(run: Run, trials: int) -> list[Argument]:
    budget = [Argument("--trials", str(trials))]
    if run.settings.get("patience") and not run.invocation.value_of("--patience"):
        budget.append(Argument("--patience", str(trials)))  # Or the campaign file's own would end the search at once.
    return budget


def _as_operand(path: str) -> str:
    """Keep a path from being read as a flag."""
    return f"./{path}" if path.startswith("-") else path
