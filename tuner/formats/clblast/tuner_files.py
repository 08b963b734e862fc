"""JSON files as CLBlast's own tuners write them, which its database scripts read."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.core import Config
from tuner.core.gemm_call import Size
from tuner.support.files import write_atomically

# Each kernel's family, and the name under which its tuner lists results.
_NAMES = {"Xgemm": ("xgemm_1", "Xgemm"), "XgemmDirect": ("xgemm_direct_1", "XgemmDirectTN")}
_DEVICE_TYPES = {"cpu": "CPU", "gpu": "GPU", "accelerator": "accelerator"}
# The library's own spellings of vendors.
_VENDORS = {
    "Intel(R) Corporation": "Intel",
    "GenuineIntel": "Intel",
    "Advanced Micro Devices, Inc.": "AMD",
    "NVIDIA Corporation": "NVIDIA",
}


class Result(NamedTuple):
    """Some parameters, and their `time`: a kernel's milliseconds, or a switch's loss."""

    parameters: Config
    time: float


class KernelResults(NamedTuple):
    """A kernel's results at one size, the best first."""

    kernel: str
    size: Size
    results: Sequence[Result]


def write_kernel_file(folder: Path, facts: Mapping[str, str], precision: int, tuned: KernelResults) -> Path:
    """Write one kernel's file, and return its path. `facts` describe the device."""
    family, name = _NAMES[tuned.kernel]
    arguments = {f"arg_{axis}": str(length) for axis, length in tuned.size._asdict().items()}
    arguments |= {"arg_alpha": "1.00", "arg_beta": "0.00"}
    return _write(folder, family, name, precision, arguments | _device_keys(facts), tuned.results)


def write_switch_file(
    folder: Path, facts: Mapping[str, str], precision: int, losses: Sequence[tuple[int, float]]
) -> Path:
    """Write the routine's file from switches and their losses, the best first, and return its path."""
    results = [Result({"XGEMM_MIN_INDIRECT_SIZE": switch}, loss) for switch, loss in losses]
    switches = [switch for switch, _ in losses]
    # The switches are not evenly spaced, so there is no step.
    arguments = {"arg_from": str(min(switches)), "arg_to": str(max(switches)), "arg_step": "0"}
    return _write(folder, "gemm_routine", "gemm_kernel_selection", precision, arguments | _device_keys(facts), results)


def _write(
    folder: Path, family: str, kernel: str, precision: int, about: Mapping[str, str], results: Sequence[Result]
) -> Path:
    rows = []
    for result in results:
        parameters = dict(sorted({**result.parameters, "PRECISION": precision}.items()))
        rows.append({"kernel": kernel, "time": round(result.time, 6), "parameters": parameters})

    best: Mapping[str, int] = rows[0]["parameters"]  # type: ignore[assignment]
    content = {
        "kernel_family": family,
        "precision": str(precision),
        "best_kernel": kernel,
        "best_time": f"{results[0].time:.2f}",
        "best_parameters": " ".join(f"{name}={value}" for name, value in best.items()),
        **about,
        "results": rows,
    }
    path = folder / f"clblast_{family}_{precision}.json"
    write_atomically(path, json.dumps(content, indent=2) + "\n")
    return path


def _device_keys(facts: Mapping[str, str]) -> dict[str, str]:
    """Return the keys that name a device: first as the library's database does, and then as the driver does."""
    device_type = _DEVICE_TYPES.get(facts["kind"], "default")
    # AMD's drivers give the architecture as the name, and the model as the board's.
    architecture = facts["name"] if "board" in facts else facts.get("capability", "")
    return {
        "clblast_device_type": device_type,
        "clblast_device_vendor": _VENDORS.get(facts["vendor"], facts["vendor"]),
        "clblast_device_architecture": architecture,
        "clblast_device_name": facts.get("board", facts["name"]).replace("pthread-", ""),
        "device": facts["name"],
        "platform_vendor": facts["platform_vendor"],
        "platform_version": facts["platform_version"],
        "device_vendor": facts["vendor"],
        "device_type": device_type,
        "device_core_clock": facts["core_clock"],
        "device_compute_units": facts["compute_units"],
        "device_extra_info": facts.get("board", facts.get("capability", "")),
    }
