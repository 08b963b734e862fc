"""Reading Oclgrind's log, and telling a kernel's faults from what right kernels do too."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tuner.runtime.oclgrind.simulated_code.atomics import FORGIVING_ATOMIC
from tuner.runtime.protocol.failures import MAX_LOG_CHARACTERS, TrialFailure
from tuner.support.line_marks import marked_lines

# Each report begins at the margin, and its details are indented.
_REPORT = re.compile(r"^\S.*(?:\n(?:\t.*)?$)*", re.MULTILINE)
# Where a report would quote a line of a kernel whose source Oclgrind lacks. The groups: up to there, line, file.
_UNQUOTED = re.compile(r"(At line (\d+) .*? of (.*):\n\s*)\(source not available\)")
_COPIES_PADDING = re.compile(r"%extractVec|llvm\.memcpy|<3 x ")


class Fault(NamedTuple):
    """What reports of one fault share, in any config: a heading without its numbers, and the places in the source."""

    kind: str
    places: frozenset[str]


def fault_of(evidence: Mapping[str, Any]) -> Fault:
    heading = evidence["log"].partition("\n")[0]
    return Fault(re.sub(r"0x\w+|\d+", "", heading), frozenset(re.findall(r"At line .*", evidence["log"])))


def read_findings(log: str) -> list[TrialFailure]:
    """Return a failure for each report that is a fault in any kernel, in order."""
    return [each for each in read_reports(log) if not (is_about_unset(each) or may_be_a_guess(each))]


def read_reports(log: str, source: str = "") -> list[TrialFailure]:
    """Return a failure for each report. One of Oclgrind's own is `launch_failed`, and lacks the evidence `sanitizer`.

    `source` gives the lines that Oclgrind cannot quote of a kernel that it got as a binary.
    """
    if "OCLGRIND FATAL ERROR" in log:
        cause = log.partition("OCLGRIND FATAL ERROR")[2].splitlines()[1:2]
        evidence = {"message": f"Oclgrind cannot run it: {' '.join(cause)}", "log": log[:MAX_LOG_CHARACTERS]}
        return [TrialFailure("launch_failed", evidence)]

    lines = _numbered_lines(source)

    def quoted(place: re.Match[str]) -> str:
        lead, number, file = place.groups()
        return lead + lines.get((Path(file).name, int(number)), "")

    log = _UNQUOTED.sub(quoted, log)
    # A line that begins with Oclgrind's name says that further reports are left out.
    return [_failure(report.strip()) for report in _REPORT.findall(log) if not report.startswith("Oclgrind: ")]


def is_about_unset(report: TrialFailure) -> bool:
    """Say whether Oclgrind takes a value for unset. It does so of all that is read from an image, too."""
    return "sanitizer" in report.evidence and "uninitialized" in report.evidence["message"].lower()


def may_be_a_guess(report: TrialFailure) -> bool:
    """Say whether a race is between a plain read and an atomic that may only take the value as a guess."""
    instructions = "\n".join(re.findall(r"entity:.*\n(.*)", report.evidence["log"]))
    return " = load " in instructions and bool(FORGIVING_ATOMIC.search(instructions))


def is_likely_unset(report: TrialFailure) -> bool:
    """Say whether an unset value leaves the work-group, other than as the padding of a float3 or a struct."""
    text = report.evidence["log"]
    return "written to global memory" in text and not _COPIES_PADDING.search(text)


def is_global_race(report: TrialFailure) -> bool:
    return "data race at global memory" in report.evidence["message"]


def _numbered_lines(source: str) -> dict[tuple[str, int], str]:
    """Return a source's lines by the file name and the number that the compiler gives them."""
    return {(Path(line.file or "input.cl").name, line.number): line.text.strip() for line in marked_lines(source)}


def _failure(report: str) -> TrialFailure:
    heading, *details = (line.strip() for line in report.splitlines())
    place = next((line for line in details if line.startswith("At line")), "").rstrip(":")
    evidence = {"message": f"Oclgrind: {heading}. {place}".strip(), "sanitizer": "Oclgrind", "log": report}
    return TrialFailure("out_of_bounds" if heading.startswith("Invalid") else "wrong", evidence)
