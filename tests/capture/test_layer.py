"""The layer under real programs: what it records, and that they cannot tell."""

import re
import signal
import subprocess

import numpy as np
import pytest

from tests.capture.programs_under_test import CASE, recorded, run
from tuner.capture.reasons import why_not_recorded
from tuner.capture.recording import CannotReplay, read_launch, read_memory
from tuner.capture.sources import sources_of
from tuner.runtime.layer.building import FLAGS, SOURCE

X = np.arange(1024, dtype=np.float32)


@pytest.fixture
def habits(compiled, on_each_cpu):
    return compiled("habits")


def first_buffer(kernel):
    """Return the floats of a recorded launch's first buffer, before and after."""
    memory = read_launch(kernel.launch_folder).memory[0]
    return [np.frombuffer(content, np.float32) for content in read_memory(kernel.launch_folder, 0, memory)]


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_its_declarations_are_opencls(tmp_path, program):
    text = SOURCE.with_name("opencl.h").read_text()
    places = re.findall(r"F\((\d+), [^,]+, (\w+)", text)
    numbers = re.findall(r"^  (CL_\w+) = (-?\w+)", text, re.MULTILINE)
    claims = [f"offsetof(cl_icd_dispatch, cl{name}) == {place} * sizeof(void *)" for place, name in places]
    claims += [f"{name} == {value}" for name, value in numbers]
    assert len(claims) > 100

    lines = ["#include <stddef.h>", "#include <CL/cl_layer.h>", *(f'_Static_assert({each}, "");' for each in claims)]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    subprocess.run(
        [program("cc"), "-DCL_TARGET_OPENCL_VERSION=300", "-fsyntax-only", tmp_path / "claims.c"], check=True
    )


@pytest.mark.full_only
@pytest.mark.parametrize("compiler", ["gcc", "clang-14", "aarch64-linux-gnu-gcc"])
def test_it_builds_without_a_warning(tmp_path, program, compiler):
    warnings = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run([program(compiler), *FLAGS, *warnings, SOURCE, "-o", tmp_path / "layer.so"], check=True)


def test_threads_with_their_own_queues(habits):
    recording, output = recorded(habits, "threads")
    (kernel,) = recording.kernels
    before, after = first_buffer(kernel)

    assert output == f"{(3 * X + 1).sum():.1f}\n" * 4
    assert (kernel.name, kernel.launches) == ("add", 400) and kernel.total_ns > 0
    assert np.array_equal(before, X + 1) and np.array_equal(after, 3 * X + 1)


def test_a_launch_that_awaits_a_user_event_is_recorded_between_its_neighbours(habits):
    recording, output = recorded(habits, "user-event")
    before, after = first_buffer(recording.kernels[0])

    assert output == f"{9 * 1024}.0\n11f0\n"  # The second is CL_COMMAND_NDRANGE_KERNEL.
    assert np.all(before == 7) and np.array_equal(after, 7 + 2 * X)


@pytest.mark.full_only
def test_a_program_gets_the_answers_and_errors_that_it_gets_alone(habits):
    recording, output = recorded(habits, "questions")
    assert output == run(habits, "questions")

    (kernel,) = recording.kernels
    assert kernel.launches == 2 and kernel.total_ns > 0
    assert read_launch(kernel.launch_folder).local_size is None


@pytest.mark.full_only
def test_of_many_sizes_the_costliest_is_chosen_and_two_are_kept(habits):
    (kernel,) = recorded(habits, "sizes")[0].kernels
    assert kernel.launches == 5015
    assert read_launch(kernel.launch_folder).global_size == [1024]
    assert len(list(kernel.launch_folder.parent.glob("launch-*"))) == 2


@pytest.mark.full_only
def test_kernels_are_ordered_by_time_and_chosen_by_name_and_number(habits):
    recording, _ = recorded(habits, "cheap-and-costly", patterns=["x", "a?[d]*"], skip=2)
    slow, add = recording.kernels

    assert (slow.name, slow.launches, add.name, add.launches) == ("slow", 1, "add", 3)
    assert slow.launch_folder is None and "--kernel" in why_not_recorded(slow, recording)
    assert read_launch(add.launch_folder).number == 3


@pytest.mark.full_only
def test_processes_share_a_kernels_tally(habits):
    recording, output = recorded(habits, "children")
    assert [kernel.launches for kernel in recording.kernels] == [3]
    assert output == f"{(3 * X + 1).sum():.1f}\n" * 3


@pytest.mark.full_only
def test_other_options_are_another_kernel_and_another_context_is_not(habits):
    recording, _ = recorded(habits, "variants")
    launches = {sources_of(recording, each.program).options.macros["STEP"]: each.launches for each in recording.kernels}
    assert launches == {"2": 2, "3": 1}


@pytest.mark.full_only
def test_a_binary_has_its_source_only_if_it_was_built_in_the_recording(habits):
    recording, _ = recorded(habits, "save-binary", "cached")
    assert sources_of(recording, recording.kernels[0].program).options.macros == {"STEP": "2"}

    recording, _ = recorded(habits, "load-binary", "cached")
    with pytest.raises(CannotReplay, match="came from a binary"):
        sources_of(recording, recording.kernels[0].program)


@pytest.mark.full_only
def test_shared_virtual_memory_is_refused(habits):
    recording, output = recorded(habits, "svm")
    assert output == f"{(X + 3).sum():.1f}\n"
    assert "shared virtual memory" in why_not_recorded(recording.kernels[0], recording)


@pytest.mark.full_only
def test_a_crash_keeps_what_was_recorded(habits):
    (kernel,) = recorded(habits, "crash", status=-signal.SIGKILL)[0].kernels
    assert kernel.total_ns > 0 and np.array_equal(first_buffer(kernel)[1], 3 * X + 1)


@pytest.mark.full_only
def test_a_recording_keeps_to_its_limit(habits):
    recording, output = recorded(habits, "large", limit_bytes=1 << 20)
    assert output == f"{(3 * X + 1).sum():.1f}\n"
    assert bytes_in(CASE) < 1 << 20
    assert re.search(r"needs 4\.0\d MiB.*--max-size", why_not_recorded(recording.kernels[0], recording))

    recording, _ = recorded(habits, "once", limit_bytes=100)
    assert (recording.kernels, recording.unlisted_launches) == ([], 1)


@pytest.mark.full_only
def test_a_file_that_cannot_be_written_does_not_end_the_program(compiled, on_intel):
    recording, output = recorded("prlimit", "--fsize=500000", compiled("habits"), "large")
    assert output == f"{(3 * X + 1).sum():.1f}\n"
    assert "could not be written" in why_not_recorded(recording.kernels[0], recording)


@pytest.mark.full_only
@pytest.mark.parametrize("habit", ["callback", "cancelled"])
def test_a_launch_from_a_callback_or_after_a_cancelled_one(habits, habit):
    recording, output = recorded(habits, habit)
    assert output == run(habits, habit)
    assert np.array_equal(first_buffer(recording.kernels[0])[1], 3 * X + 1)
