"""Models that report one name, in stores and tables that state the model and in older ones that do not."""

import json
import os
import shutil

import pytest

import tuner
from tests.fake_devices import adreno, amd, apple, mali, radeon
from tests.helpers import COL2IM, ROOT, SMALL_CAMPAIGN, cli, problem_of, query, searched
from tuner.core import Candidate, Ceilings, Outcome, Trial
from tuner.core.campaign import Campaign, Settings
from tuner.core.device import file_name
from tuner.lookup import Table, TableWarning, find_table
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.merge_folders import merge_folders
from tuner.store.tables import update_table
from tuner.tuning.stored.stored_problem import winning_tunings
from tuner.tuning.winners.table_publisher import TablePublisher

PROBLEM = problem_of(COL2IM).as_dict()
CAMPAIGN = Campaign("made up", [], Settings())
PLAN = tuner.Plan([], [tuner.Launch("text", "k", [], [8])])
PAIRS = {
    "Adreno": (adreno(640), adreno(740)),
    "AMD units": (amd("Radeon", 42), amd("Radeon", 48)),
    "AMD boards": (amd("RX 7900 XTX"), amd("PRO W7900")),
    "Mali": (mali("r38p1", 7), mali("r38p1", 10)),
}
UPDATES = {
    "Mali": (mali("r38p1"), mali("r44p0")),
    "Apple": (apple("Jun 23 2023"), apple("Nov 9 2024")),
    "Mesa": (radeon("6.1.0"), radeon("6.5.0")),
}
KINDS = {"Adreno": adreno(740), "AMD": amd("RX 7900 XTX"), **{name: pair[0] for name, pair in UPDATES.items()}}


def store_run(root, handle, mark, is_older=False):
    """Store a run whose trial, entry and ceilings all hold a mark, and publish its entry."""
    folder, device, config = Folder(root), handle.described, {"MARK": mark}
    path = folder.tables / f"{file_name(device.platform, handle.name)}.json" if is_older else folder.table(device)
    driver = handle.driver_version if is_older else device.driver
    entry = {"problem": PROBLEM, "kernel": "k", "config": config, "median_ns": 9, "cache": "warm", "driver": driver}
    with Store(folder.database, create=True) as store:
        tuning_id = store.begin_tuning(store.begin_run(CAMPAIGN, device, Ceilings(mark, mark)), PROBLEM, {}, [])
        trial = Trial(0, "key", "search", Candidate("k", config), Outcome("ok", (9,)))
        store.add_trial(tuning_id, trial, PLAN, None, [])
        store.finish_tuning(tuning_id, entry)
    # Made-up runs can start within one millisecond, so their marks order them.
    query(root, f"UPDATE runs SET started = '{mark}' WHERE id = (SELECT max(id) FROM runs)")
    query(root, f"UPDATE tunings SET finished = '{mark}' WHERE id = {tuning_id}")
    update_table(path, device, put=[entry])
    if is_older:
        make_older(root, path, handle.name, driver)
    return path


def make_older(root, table, name, driver):
    """Rewrite the last run and a table as releases did that knew only what a driver reports."""
    facts = "json_remove(device, '$.reported_name', '$.reported_driver', '$.adopted')"
    facts = f"json_set({facts}, '$.name', '{name}', '$.driver', '{driver}')"
    changes = f"name = '{name}', driver = '{driver}', device = {facts}"
    query(root, f"UPDATE runs SET {changes} WHERE id = (SELECT max(id) FROM runs)")
    document = json.loads(table.read_text())
    document["device"] = {part: document["device"][part] for part in ("platform", "name", "compute_units")}
    table.write_text(json.dumps({**document, "device": {**document["device"], "driver": driver}}))


def marks(root, handle):
    """Return the marks of a device's trials, its entries and its ceilings."""
    with Store(Folder(root).database) as store:
        device = handle.described
        trials, ceilings = store.history(device, PROBLEM, "warm"), store.ceilings(device, "events")
        configs = [trial.candidate.config for trial in trials], [entry["config"] for entry in store.entries(device)]
    return *([config["MARK"] for config in each] for each in configs), ceilings and ceilings.bytes_per_ns


def found_mark(root, handle):
    return find_table(Folder(root).tables, handle).entries[0]["config"]["MARK"]


def reported_models(root):
    with Store(Folder(root).database) as store:
        return [tuning.run.name for tuning in store.latest_tunings()]


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_models_that_share_a_name_share_no_trials_and_no_table(tmp_path, pair):
    paths = [store_run(tmp_path, handle, mark) for mark, handle in enumerate(pair, 1)]
    assert [marks(tmp_path, handle) for handle in pair] == [([1], [1], 1), ([2], [2], 2)]
    assert [found_mark(tmp_path, handle) for handle in pair] == [1, 2]
    for path, handle in zip(paths, pair, strict=True):
        table = Table.load(path)
        assert (table.device["name"], table.device["model"]) == (handle.name, handle.described.name)
        assert [each.run.name for each in winning_tunings(Folder(tmp_path), table).values()] == [handle.described.name]

    with pytest.warns(TableWarning, match="may be .* or "):
        assert find_table(paths[0].parent, pair[0].name) is None
    assert found_mark(tmp_path, pair[1].described.name) == 2
    paths[1].unlink()
    assert find_table(paths[0].parent, pair[1]) is None


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("pair", UPDATES.values(), ids=UPDATES)
def test_an_update_keeps_the_table_and_its_entries_but_no_trials(tmp_path, pair, is_older):
    path = store_run(tmp_path, pair[0], 1, is_older)
    assert marks(tmp_path, pair[1]) == ([], [1], None)
    assert Folder(tmp_path).table(pair[1].described) == path
    if not is_older:
        with pytest.warns(TableWarning, match="were timed on driver"):
            assert found_mark(tmp_path, pair[1]) == 1


@pytest.mark.parametrize("handle", KINDS.values(), ids=KINDS)
def test_an_older_folder_keeps_its_device(tmp_path, handle):
    path = store_run(tmp_path, handle, 1, is_older=True)
    assert (marks(tmp_path, handle), found_mark(tmp_path, handle)) == (([1], [1], 1), 1)
    assert store_run(tmp_path, handle, 2) == path
    assert (marks(tmp_path, handle), found_mark(tmp_path, handle)) == (([1, 2], [2], 2), 2)
    assert reported_models(tmp_path) == [handle.described.name]
    assert merge_folders(Folder(tmp_path), [Folder(tmp_path)])[1] == [path] == list(path.parent.iterdir())


@pytest.mark.parametrize("kind", ["Adreno", "AMD units", "Mali"])
def test_another_model_takes_nothing_of_an_older_folder(tmp_path, kind):
    owner, other = PAIRS[kind]
    path = store_run(tmp_path, owner, 1, is_older=True)
    assert marks(tmp_path, other) == ([], [], None)
    assert store_run(tmp_path, other, 2) != path == Folder(tmp_path).table(owner.described)
    assert [found_mark(tmp_path, handle) for handle in (owner, other)] == [1, 2]


def test_an_older_table_is_not_found_for_other_compute_units_of_a_shared_name(tmp_path):
    path = store_run(tmp_path, amd("Radeon", 42), 1, is_older=True)
    assert find_table(path.parent, amd("Radeon", 48)) is None
    assert found_mark(tmp_path, "gfx1100") == 1


@pytest.mark.parametrize("kind", ["Adreno", "AMD boards"])
def test_runs_that_do_not_tell_their_model_go_to_the_first_that_fits(tmp_path, kind):
    first, second = PAIRS[kind]
    store_run(tmp_path, first, 1, is_older=True)
    query(tmp_path, "UPDATE runs SET device = json_remove(device, '$.versions')")  # The first release had none.
    store_run(tmp_path, first, 2)
    store_run(tmp_path, second, 3)
    assert [marks(tmp_path, handle)[0] for handle in (first, second)] == [[1, 2], [3]]


def test_two_models_in_one_run_do_not_both_take_an_older_table(tmp_path):
    path, folder = store_run(tmp_path, amd("A"), 1, is_older=True), Folder(tmp_path)
    with Store(folder.database) as store:
        paths = [TablePublisher(CAMPAIGN, folder, store, amd(board).described, print).path for board in "AB"]
    assert paths[0] == path != paths[1]


def test_a_table_that_two_models_shared_is_neithers_and_a_merge_parts_them(tmp_path):
    pair, folder = PAIRS["Adreno"], Folder(tmp_path)
    (shared,) = {store_run(tmp_path, handle, mark, is_older=True) for mark, handle in enumerate(pair, 1)}
    assert [marks(tmp_path, handle) for handle in pair] == [([1], [1], 1), ([2], [2], 2)]
    assert reported_models(tmp_path) == [handle.described.name for handle in pair]
    assert shared not in [folder.table(handle.described) for handle in pair]

    merge_folders(folder, [folder])
    assert [found_mark(tmp_path, handle) for handle in pair] == [1, 2]
    store_run(tmp_path, pair[1], 3)
    merge_folders(folder, [folder])
    assert [found_mark(tmp_path, handle) for handle in pair] == [1, 3]


@pytest.mark.parametrize(
    ("kind", "is_older"), [*((kind, False) for kind in PAIRS), ("Adreno", True), ("AMD units", True)]
)
def test_a_merge_keeps_models_apart(tmp_path, kind, is_older):
    for mark, handle in enumerate(PAIRS[kind], 1):
        store_run(tmp_path / str(mark), handle, mark, is_older)
    for target, other in ("1", "2"), ("2", "1"), ("all", "1"):
        assert len(merge_folders(Folder(tmp_path / target), [Folder(tmp_path / other)])[1]) == 2
        assert [found_mark(tmp_path / target, handle) for handle in PAIRS[kind]] == [1, 2]


@pytest.mark.parametrize("handle", KINDS.values(), ids=KINDS)
def test_a_merge_joins_a_models_older_and_newer_runs(tmp_path, handle):
    store_run(tmp_path / "board", handle, 1, is_older=True)
    shutil.copytree(tmp_path / "board", tmp_path / "all")
    store_run(tmp_path / "board", handle, 2)
    tables = merge_folders(Folder(tmp_path / "all"), [Folder(tmp_path / "board")])[1]
    assert tables == [Folder(tmp_path / "all").table(handle.described)] == list(tables[0].parent.iterdir())
    assert (marks(tmp_path / "all", handle), found_mark(tmp_path / "all", handle)) == (([1, 2], [2], 2), 2)


@pytest.mark.full_only
def test_commands_resume_an_older_run_and_tell_another_model_from_it(tmp_path, intel):
    def on_adreno(number, *arguments, status=0):
        paths = os.pathsep.join(map(str, [ROOT / "tests" / "runtime" / "quirky_driver", ROOT]))
        environment = {**os.environ, "PYTHONPATH": paths, "QUIRK": f"Adreno(TM) {number}"}
        return cli(*arguments, cwd=tmp_path, env=environment, status=status)

    run = "run", "small.toml", "--device", intel.platform, "--trials", 1, "--no-sanitize"
    (tmp_path / "small.toml").write_text(SMALL_CAMPAIGN)
    on_adreno(640, *run)
    (path,) = Folder(tmp_path).tables.iterdir()
    path = path.rename(path.with_name(path.name.replace("-640", "")))
    make_older(tmp_path, path, "QUALCOMM Adreno(TM)", intel.driver)

    on_adreno(640, *run)
    assert len(searched(tmp_path)) == 1
    assert list(path.parent.iterdir()) == [path]

    assert "Adreno(TM) 640 (Intel(R) OpenCL), which is not here" in on_adreno(740, "retry", 1, status=3).stderr
    verified = on_adreno(740, "verify", path, "--device", intel.platform, "-o", "other.json", "--no-sanitize")
    assert "the table is for QUALCOMM Adreno(TM) 640" in verified.stderr
    assert Table.load(tmp_path / "other.json").device["model"] == "QUALCOMM Adreno(TM) 740"
