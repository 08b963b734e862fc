"""What goes to a fleet's workers, and what they say of a file that did not."""

import pickle
import shutil
import stat
import sys

import numpy as np
import pytest

from tests.helpers import PAPER_GPU, ROOT
from tuner import InputError
from tuner.api import load_campaign
from tuner.checking.expected import ExpectedOutputs
from tuner.fleet.assignment import Assignment, decline
from tuner.fleet.campaign_bundle import pack, unpack
from tuner.fleet.missing_files import explain_missing_file
from tuner.fleet.scheduler import DeviceSlot
from tuner.search.time_sharing import Share

KERNEL = "kernel void copy(global const float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }"
OPERATION = """
import dataclasses, pathlib, runpy, numpy, tuner
HERE = pathlib.Path(__file__).parent
{loading}
buffers = lambda p: [tuner.Buffer("x", "input", [p.n]), tuner.Buffer("y", "output", [p.n])]
def plan(p, config):
    {planning}
    return tuner.Plan(buffers(p), [tuner.Launch(tuner.load_source(HERE / "copy.cl"), "copy", ["x", "y"], [p.n])])
def reference(p, inputs):
    {checking}
    return dict(y=inputs["x"])
COPY = tuner.Operation(
    name="copy", fields=dataclasses.make_dataclass("Fields", [("n", int)]), buffers=buffers, reference=reference,
    kernels=[tuner.Kernel(name="plain", plan=plan)])
"""
ALWAYS = {"own.py", "copy.cl"}


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def campaign_in(home, files, listed="[]", loading="", planning="", checking=""):
    own = {
        "c.toml": f'kernels = ["own.py"]\nfiles = {listed}\n[[problem]]\nop = "copy"\nn = 4\n',
        "own.py": OPERATION.format(loading=loading, planning=planning, checking=checking),
        "copy.cl": KERNEL,
    }
    for name, text in {**own, **files}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return load_campaign(home / "c.toml")


def shipped(campaign, home):
    return {name.removeprefix(f"{home}/") for name in pack(campaign, PAPER_GPU).files}


def test_what_an_operation_reads_stays_here_and_is_named(home):
    private = dict.fromkeys([".env", "id_rsa", "data/set.csv", "data/near.cl", "licence.h", "keys.py"], "1357924680")
    campaign = campaign_in(
        home,
        private,
        loading='[(HERE / name).read_text() for name in (".env", "keys.py")]',
        planning='open(HERE / "id_rsa").close()',
        checking='numpy.loadtxt(HERE / "data" / "set.csv")',
    )
    notices = []
    bundle = pack(campaign, PAPER_GPU, notices.append)
    assert set(bundle.files) == {str(home / name) for name in ALWAYS}
    assert b"1357924680" not in pickle.dumps(bundle)
    (notice,) = notices
    assert ", ".join(str(home / name) for name in (".env", "data/set.csv", "id_rsa", "keys.py")) in notice


def test_sources_travel_whatever_their_suffix_and_so_do_those_of_other_configs(home):
    sources = {
        "tools/helper.py": "",
        "template.txt": KERNEL,
        "plain.text": '#include "table.def"',
        "table.def": "1, 2",
        "other.cl": '#include "deep/first.h"',
        "deep/first.h": '#include "second.inc"',
        "deep/second.inc": "",
        "named.h": "",
    }
    loading = """
runpy.run_path(str(HERE / "tools" / "helper.py"))
(HERE / "template.txt").read_text()
tuner.load_source(HERE / "plain.text")
later = lambda: (HERE / "named.h").read_text()"""
    assert shipped(campaign_in(home, {**sources, "deep/unused.h": ""}, loading=loading), home) == {*ALWAYS, *sources}


def test_listed_files_folders_and_patterns_travel_privately_without_hidden_files(home, tmp_path):
    wanted = ["one[1].bin", "set/a", "set/deep/b", "t/a.csv", ".named"]
    files = dict.fromkeys([*wanted, "set/.env", "set/.git/config", "t/.b.csv", "t/c.key"], "7")
    campaign = campaign_in(home, files, '["one[1].bin", "set", "t/*.csv", ".named"]', '(HERE / "set/a").read_text()')
    assert shipped(campaign, home) == {*ALWAYS, *wanted}

    bundle = pack(campaign, PAPER_GPU, pytest.fail)
    shutil.rmtree(home)
    assert len(unpack(bundle, tmp_path / "worker").problems) == 1
    (root,) = (tmp_path / "worker").iterdir()
    assert stat.S_IMODE(root.stat().st_mode) == 0o700


def test_a_t1_file_lists_its_own_data(home, tmp_path):
    shutil.copytree(ROOT / "examples" / "t1", home)
    document = (home / "potential.json").read_text()
    assert '"FillType": "Random"' in document
    count = next(
        each for each in load_campaign(home / "potential.json").problems[0].buffers if each.role == "input"
    ).size
    np.ones(count, np.float32).tofile(home / "values.raw")
    raw = '"FillType": "BinaryRaw", "DataSource": "values.raw"'
    (home / "potential.json").write_text(document.replace('"FillType": "Random"', raw, 1))
    assert shipped(load_campaign(home / "potential.json"), home) == {"potential.json", "potential.cl", "values.raw"}


@pytest.mark.parametrize(
    "use",
    [
        {"loading": '(HERE / "data.txt").read_text()'},
        {"loading": 'numpy.loadtxt(HERE / "data.txt")'},
        {"planning": 'numpy.fromfile(HERE / "data.txt", "uint8")'},
        {"planning": 'tuner.support.files.read_text(HERE / "data.txt")'},
        {"checking": 'open(HERE / "data.txt").close()'},
    ],
)
def test_a_missing_file_is_named_as_the_user_has_it(home, tmp_path, use):
    bundle = pack(campaign_in(home, {"data.txt": "1"}, **use), PAPER_GPU)
    with pytest.raises((InputError, OSError)) as raised:
        campaign = unpack(bundle, tmp_path / "worker")
        assert decline(Assignment(DeviceSlot.of(PAPER_GPU), 0, Share(1), 1), campaign) is None
        ExpectedOutputs(campaign.problems[0], 0)
    assert explain_missing_file(raised.value).startswith(f"{home / 'data.txt'} is missing there")


def test_a_missing_module_is_named_and_other_errors_are_left_alone(home, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", sys)
    bundle = pack(campaign_in(home, {}, loading="import only_here"), PAPER_GPU)
    monkeypatch.delitem(sys.modules, "only_here")
    with pytest.raises(InputError) as raised:
        unpack(bundle, tmp_path / "worker")
    assert "the module only_here is missing there" in explain_missing_file(raised.value)
    assert explain_missing_file(InputError("too large")) is None


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ('["typo.npy"]', "there is no file at .*typo.npy"),
        ('["*.npy"]', "there is no file at"),
        (f'["{"x" * 300}"]', "cannot use"),
        ('["a\\u0000"]', "files: "),
        ('[""]', "list files, folders or patterns"),
        ("5", "list files, folders or patterns"),
    ],
)
def test_a_bad_list_is_refused(home, listed, message):
    with pytest.raises(InputError, match=message):
        campaign_in(home, {}, listed)
