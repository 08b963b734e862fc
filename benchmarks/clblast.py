"""Race `tuner clblast` against CLBlast's own clblast_tuner_xgemm, and time the routine under each one's result.

    python -m benchmarks.clblast --dir /tmp/race --device gpu           all three stages
    python -m benchmarks.clblast theirs --dir /tmp/race --device gpu    or one: theirs, ours or compare

For a CLBlast that is not installed, give `--clblast FOLDER`. That folder holds clblast_tuner_xgemm and libclblast.so.1,
at any depth, as `dpkg -x` or conda leaves them. A libOpenCL.so.1 beside the library is used too.

Both tune float32 at 1024x1024x1024, as whole processes with empty compiler caches. Theirs is cut off after five
minutes, and its best so far is read from its log. Ours has its default flags, so it also tunes 256x256x256, the
direct kernel and the switch. The routine is checked and timed in shuffled rounds, with a worker for each result.
"""

import argparse
import contextlib
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tuner.api.clblast.routines import Routines, awkward_calls
from tuner.core import describe_config, interval
from tuner.core.gemm_call import GemmCall, Size
from tuner.formats.clblast.header import read_chosen
from tuner.runtime.devices.selection import list_devices, select
from tuner.runtime.machine.drivers import embedded_driver_variables, is_embedded
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.support.units import format_ns

_THEIR_TUNER = "clblast_tuner_xgemm"
_SIZE = Size(1024, 1024, 1024)
# The first is what ours tunes for. In the last, their kernel needs no copy of any matrix.
_CALLS = [GemmCall(_SIZE), GemmCall(_SIZE, "column", "nn"), GemmCall(_SIZE, "column", "nt")]
_ROUNDS = 15
# A row of their log: its number, the total, the parameters, and near its end the time and the rate.
_ROW = re.compile(r"^\|\s*\d+ \|\s*\d+ \|([\d ]+)\|.*\|\s*[\d.]+ ms \|\s*([\d.]+) \|\s*results match", re.MULTILINE)


def find(folder, pattern):
    return next(iter(sorted(folder.resolve().rglob(pattern))), None) or sys.exit(f"{folder} has no {pattern}")


@contextlib.contextmanager
def empty_caches():
    """Yield an environment in which no driver, and not the tuner, has anything cached."""
    with tempfile.TemporaryDirectory() as folder:
        yield {**os.environ, **dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"], folder)}


def their_indices(device, environment):
    """Return the flags by which their tuner finds a device, in the order of the system's loader."""
    script = """if True:
        import ctypes, sys
        loader = ctypes.CDLL("libOpenCL.so.1")

        def listed(function, *first):
            handles, count = (ctypes.c_void_p * 64)(), ctypes.c_uint()
            function(*first, 64, handles, ctypes.byref(count))
            return [ctypes.c_void_p(handle) for handle in handles[: count.value]]

        def text(function, handle, what):
            value = ctypes.create_string_buffer(1024)
            function(handle, what, ctypes.c_size_t(1024), value, None)
            return value.value.decode().strip()

        for p, platform in enumerate(listed(loader.clGetPlatformIDs)):
            for d, device in enumerate(listed(loader.clGetDeviceIDs, platform, ctypes.c_ulong(0xFFFFFFFF))):
                names = text(loader.clGetPlatformInfo, platform, 0x902), text(loader.clGetDeviceInfo, device, 0x102B)
                print(p, d, *names, sep="\\t")
    """
    listing = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    for line in listing.splitlines():
        platform_index, device_index, *names = line.split("\t")
        if names == [device.platform, device.reported_name or device.name]:
            return ["-platform", platform_index, "-device", device_index]
    sys.exit(f"the system's loader does not list {device}; name its driver in OCL_ICD_VENDORS. It has:\n{listing}")


def run_theirs(options, device):
    program = find(options.clblast, _THEIR_TUNER) if options.clblast else shutil.which(_THEIR_TUNER)
    if program is None:
        sys.exit(f"{_THEIR_TUNER} is not installed; install clblast-utils, or give --clblast")
    folder = options.dir / "theirs"
    folder.mkdir(parents=True, exist_ok=True)

    with empty_caches() as environment, (folder / "log.txt").open("w") as log:
        if is_embedded(device):
            environment |= embedded_driver_variables()
        elif device.platform.startswith("NVIDIA"):  # A container may have its driver, but no .icd file.
            (folder / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
            environment["OCL_ICD_VENDORS"] = str(folder.resolve())
        # Its output goes by lines, so that the cut loses none.
        command = ["stdbuf", "-oL", program, *their_indices(device, environment)]
        began = time.monotonic()
        try:
            done = subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log, timeout=options.limit)
            ending = f"ended with status {done.returncode}"
        except subprocess.TimeoutExpired:
            ending = "was cut off"
        record(folder, time.monotonic() - began, ending)


def run_ours(options, device_index, library):
    folder = options.dir / "ours"
    if folder.exists():
        sys.exit(f"{folder} has an earlier run, which this one would resume; remove it")
    command = [sys.executable, "-m", "tuner", "clblast", "-o", folder, "--device", str(device_index)]
    if library:
        command += ["--library", library]

    with empty_caches() as environment:
        began = time.monotonic()
        subprocess.run(command, env=environment, check=True)
        record(folder, time.monotonic() - began, "finished")


def record(folder, seconds, ending):
    run = {"seconds": seconds, "ending": ending, "load": os.getloadavg()[0]}
    (folder / "run.json").write_text(json.dumps(run))
    print(f"{folder.name} {ending} after {seconds:.1f} s", flush=True)


def their_configs(log):
    """Return the configs that passed in their log, from the fastest. Its rates have more digits than its times."""
    text = re.sub(r"\x1b\[\d+m", "", log)
    names = re.search(r"Parameters explored: (.*)", text)
    rows = sorted(_ROW.findall(text), key=lambda row: -float(row[1]))
    return [dict(zip(names[1].split(), map(int, values.split()), strict=True)) for values, _ in rows]


def start_theirs(routines, configs):
    """Return routines for their fastest config that works there: with the shipped switch, and with no direct kernel."""
    for config in configs[:10]:
        alone = {"Xgemm": config}
        forced = {**alone, "GemmRoutine": {"XGEMM_MIN_INDIRECT_SIZE": 0}}
        started = routines.start([(alone, _CALLS), (forced, _CALLS)])
        failure = started[0].failure or started[1].failure
        print(f"theirs: {describe_config(config)}" + (f"\n    fails in the routine: {failure}" if failure else ""))
        if not failure:
            return started
    sys.exit("their log has no config that works")


def compare(options, device, library):
    runs = {name: json.loads((options.dir / name / "run.json").read_text()) for name in ("theirs", "ours")}
    configs = their_configs((options.dir / "theirs" / "log.txt").read_text(errors="replace"))
    ours = read_chosen(options.dir / "ours")[0]["parameters"]

    print(f"\n{device}")
    for name, run in runs.items():
        print(f"{name} {run['ending']} after {run['seconds']:.1f} s, at a load average of {run['load']:.1f}")
    print(f"ours took 1/{runs['theirs']['seconds'] / runs['ours']['seconds']:.1f} of their time")
    print(f"theirs had timed {len(configs)} configs")
    for kernel, config in ours.items():
        print(f"ours, {kernel}: {describe_config(config)}")

    with Routines(device, library, 32, Deadlines()) as routines:
        theirs, forced = start_theirs(routines, configs)
        shipped, tuned = routines.start([({}, _CALLS), (ours, [*_CALLS, *awkward_calls()])])
        entrants = {"as shipped": shipped, "theirs": theirs, "theirs, always indirect": forced, "ours": tuned}

        for call in _CALLS:
            show_times(call, alternate(entrants, call))


def alternate(entrants, call):
    """Return each entrant's times of a call, one for each round. Even the slowest plays them all."""
    samples_ns = {name: [] for name in entrants}
    rng = random.Random(0)
    for _ in range(_ROUNDS):
        for name in rng.sample(list(entrants), len(entrants)):
            outcome = entrants[name].time(call)
            if not outcome.ok:
                sys.exit(f"{name} fails: {entrants[name].failure}")
            samples_ns[name].append(outcome.median_ns)
    return samples_ns


def show_times(call, samples_ns):
    print(f"\n{call.size} {call.layout}-major {call.transpose}: median (95% interval), and its ratio to ours")
    for name, own_ns in samples_ns.items():
        low, high = map(format_ns, interval(own_ns))
        times = f"{format_ns(statistics.median(own_ns)):>9} ({low} to {high})"
        ratio = statistics.median(own_ns) / statistics.median(samples_ns["ours"])
        print(f"    {name:<24}{times:<36}{ratio:5.2f}×")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", nargs="?", default="all", choices=["all", "theirs", "ours", "compare"])
    parser.add_argument("--dir", type=Path, required=True, help="where the stages leave their logs and results")
    parser.add_argument("--device", default="0", help="as for `tuner run`")
    parser.add_argument("--clblast", type=Path, help="a folder with an unpacked library and tuner")
    parser.add_argument("--limit", type=float, default=300, help="the seconds after which their tuner is cut off")
    options = parser.parse_args()

    library = find(options.clblast, "libclblast.so*") if options.clblast else None
    if library:
        paths = [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    devices = list_devices()
    device = select(devices, options.device)[0]

    if options.stage in ("all", "ours"):
        run_ours(options, devices.index(device), library)
    if options.stage in ("all", "theirs"):
        run_theirs(options, device)
    if options.stage in ("all", "compare"):
        compare(options, device, library)


if __name__ == "__main__":
    main()
