import collections
import functools
import gc
import os
import shutil
import tempfile
import zlib
from pathlib import Path

import hypothesis
import pytest
import threadpoolctl

from tests.helpers import PLATFORMS, PYTHONPATH, ROOT, cli, exec_url, is_pocl
from tests.sharing import share, skip_disk_waits, skip_simulation
from tuner.report.figure_cache import FigureCache
from tuner.runtime.agent.targets import Remote
from tuner.runtime.devices.selection import list_devices
from tuner.runtime.machine.drivers import _embedded_library, simulator_environment
from tuner.runtime.protocol.deadlines import Deadlines
from tuner.runtime.trials.runner import Runner
from tuner.support.host import available_cores

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")

# Tests run side by side, where idle BLAS threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
threadpoolctl.threadpool_limits(1)

# Tests start hundreds of interpreters, each of which would otherwise compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Simulating a winner and drawing its figures take seconds, and go the same way in most tests.
UNABRIDGED_ONE_IN = 8


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long tests too, and far larger samples")
    parser.addoption("--require-runtimes", action="store_true", help="fail, not skip, without a runtime or tool")
    parser.addoption("--shared", type=Path, help="the folder of reference data (default: ../shared)")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Take one process more than there are cores, which fills the time that tests wait for deadlines and links."""
    return available_cores() + 1


def is_full_only(test):
    """Say whether a `full_only` mark covers a test. With keywords, it covers the cases that match them all."""
    return any(
        all(test.callspec.params[name] in values for name, values in mark.kwargs.items())
        for mark in test.iter_markers("full_only")
    )


def pytest_collection_modifyitems(config, items):
    for test in filter(is_full_only, items):
        if not config.option.full:
            test.add_marker(pytest.mark.skip(reason="this runs with --full"))


def pytest_collection_finish():
    """Keep the collector from walking through the many libraries that are imported, again and again."""
    gc.freeze()


@functools.cache
def runtimes():
    found = list_devices()
    by_name = {
        name: next((device for device in found if device.platform == platform and device.kind == "cpu"), None)
        for name, platform in PLATFORMS.items()
    }
    return by_name | ({"gpu": found[0]} if found and found[0].kind == "gpu" else {})


def pytest_generate_tests(metafunc):
    for fixture, names in (("device", list(runtimes())), ("cpu_device", list(PLATFORMS))):
        if fixture in metafunc.fixturenames:
            if getattr(metafunc.module, "BOTH_BACKENDS", False):
                names += [f"{name} by agent" for name in names if name != "pocl" or metafunc.config.option.full]
            metafunc.parametrize(fixture, names, indirect=True, scope="session")


def missing(request, what):
    if request.config.getoption("--require-runtimes"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed")


def named_device(request):
    name, _, by_agent = request.param.partition(" by ")
    local = runtimes()[name] or missing(request, PLATFORMS[name])
    if not by_agent:
        return local
    url = exec_url(request.getfixturevalue("agent"), _embedded_library() if name == "intel" else None)
    return next(each for each in Remote([url], wait_s=2).devices(print) if str(each) == str(local))


@pytest.fixture(scope="session")
def agent(tmp_path_factory, program):
    path = tmp_path_factory.mktemp("agent") / "the agent's file"
    cli("agent", "build", "--cc", program("cc"), "-o", path)
    return path


@pytest.fixture(scope="session")
def unpacked(request):
    """Finds a file among those that .ci/targets unpacks."""
    folder = ROOT / ".venv" / "targets"
    return lambda name: folder / name if (folder / name).exists() else missing(request, f"{name} (see .ci/targets)")


@pytest.fixture(scope="session", autouse=True)
def private_locks(tmp_path_factory):
    """Runs take turns through the temporary folder. Tests time nothing, so parallel ones need not."""
    os.environ["TMPDIR"] = tempfile.tempdir = str(tmp_path_factory.mktemp("locks"))
    os.environ["TUNER_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def build_cache(tmp_path_factory):
    """Let the workers of all tests share what Intel's runtime has built."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "built programs"
    folder.mkdir(exist_ok=True)
    os.environ["TESTS_BUILD_CACHE"] = str(folder)
    os.environ["PYTHONPATH"] = PYTHONPATH


def is_unabridged(test):
    """Say whether --full has a test simulate its winners and draw its figures. Its name decides, so runs agree."""
    return bool(test.get_closest_marker("unabridged")) or zlib.crc32(test.name.encode()) % UNABRIDGED_ONE_IN == 0


@pytest.fixture(autouse=True)
def shared_costs(request, monkeypatch, full):
    if not request.node.get_closest_marker("unshared"):
        share(monkeypatch)
        skip_disk_waits(monkeypatch)
    if full and is_unabridged(request.node):
        return
    if "oclgrind" not in request.fixturenames:
        skip_simulation(monkeypatch)
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr(FigureCache, "images", lambda *_: collections.defaultdict(str))


@pytest.fixture(scope="session")
def device(request):
    """Each runtime in turn."""
    return named_device(request)


@pytest.fixture(scope="session")
def cpu_device(request):
    """Each CPU runtime in turn, for kernels that must be kept off a GPU."""
    return named_device(request)


@pytest.fixture(scope="session")
def intel(request):
    return runtimes()["intel"] or missing(request, "Intel's runtime")


@pytest.fixture(scope="session")
def pocl(request):
    return runtimes()["pocl"] or missing(request, "PoCL")


@pytest.fixture
def rusticl(request, monkeypatch):
    """Show Mesa's driver on the CPU, to this test's workers alone."""
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    monkeypatch.setenv("LP_CL", "1")
    return next((each for each in list_devices() if each.platform == "rusticl"), None) or missing(request, "rusticl")


@pytest.fixture(scope="session")
def runner(device):
    with Runner(device, Deadlines()) as runner:
        yield runner


@pytest.fixture
def quick_runner(device, full, request):
    """Each runtime's, for a test of many builds."""
    skip_slow_builds(device, full)
    return request.getfixturevalue("runner")


@pytest.fixture
def quick_cpu(cpu_device, full):
    """Each CPU runtime in turn, for a test of many builds."""
    skip_slow_builds(cpu_device, full)
    return cpu_device


def skip_slow_builds(device, full):
    if is_pocl(device) and not full:
        pytest.skip("PoCL runs this with --full")


@pytest.fixture(scope="session")
def oclgrind(request):
    return simulator_environment() or missing(request, "Oclgrind")


@pytest.fixture(scope="session")
def simulator(oclgrind):
    device = next(device for device in list_devices(oclgrind) if device.kind == "simulator")
    with Runner(device, Deadlines(run_s=120), environment=oclgrind) as runner:
        yield runner


@pytest.fixture(scope="session")
def program(request):
    """Finds the first of some programs that is installed."""
    return lambda *names: next(filter(None, map(shutil.which, names)), None) or missing(request, names[0])


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def thorough(device, full):
    """Whether a test of many builds takes its large sample. With --full, PoCL takes the small one."""
    return full and not is_pocl(device)


@pytest.fixture(scope="session")
def shared(request):
    folder = request.config.getoption("--shared") or request.config.rootpath.parent / "shared"
    if not folder.is_dir():
        pytest.skip(f"the reference data is not in {folder}; give its folder as --shared")
    return folder
