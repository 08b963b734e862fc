import json
import shutil

import pytest

import tuner
from tests.helpers import COL2IM, FIXTURES, cli, query, searched, table_path
from tuner.errors import InputError
from tuner.formats.csv_file import trials_csv
from tuner.store.database import Store
from tuner.store.folder import Folder
from tuner.store.merge_folders import merge_folders

OTHER = {**COL2IM, "batch": 2}


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """Two hosts that tuned one problem each their own way, and a store of the first format."""
    root = tmp_path_factory.mktemp("apart")
    tuner.tune([COL2IM, OTHER], trials=2, dir=root / "a")
    tuner.tune([COL2IM], trials=3, seed=1, sampler="random", dir=root / "b")
    shutil.copytree(FIXTURES / "v1", root / "old")
    return root


def merged(target, *others):
    return merge_folders(Folder(target), list(map(Folder, others)))[0]


def content(folder):
    """All but the ids."""
    with Store(Folder(folder).database) as store:
        rows = sorted(line.split(",", 1)[1] for line in "".join(trials_csv(store.all_trials())).splitlines())
        latest = [(each.entry, each.data_seed, [trial.key for trial in each.trials]) for each in store.latest_tunings()]
    tables = {path.name: path.read_text() for path in Folder(folder).tables.iterdir()}
    return rows, latest, tables, len(query(folder, "SELECT * FROM stage_times"))


def test_merging_can_be_repeated_and_its_order_does_not_matter(apart, tmp_path):
    sources = [apart / name for name in ("a", "b", "old")]
    counts = merged(tmp_path / "one", *sources)
    assert counts == [len(query(source, "SELECT id FROM trials")) for source in sources]
    once = content(tmp_path / "one")
    shutil.copytree(sources[1], tmp_path / "two")
    for source in sources[2], sources[0], tmp_path / "one":
        merged(tmp_path / "two", source)
    assert merged(tmp_path / "one", *sources, tmp_path / "two", tmp_path / "one") == [0] * 5
    assert content(tmp_path / "one") == content(tmp_path / "two") == once


def test_the_later_winner_stays_and_a_run_goes_on_from_all_trials(apart, tmp_path):
    merged(tmp_path, apart / "b", apart / "a")
    entries = [json.loads(table_path(folder).read_text())["entries"] for folder in (tmp_path, apart / "a", apart / "b")]
    assert entries[0] == [entries[2][0], entries[1][1]]
    before = searched(tmp_path)
    tuner.tune([COL2IM], trials=3, dir=tmp_path)
    assert searched(tmp_path) == before


def test_a_verified_table_outranks_its_own_store_but_not_a_later_one(apart, tmp_path):
    path = table_path(shutil.copytree(apart / "a", tmp_path / "verified"))
    document = json.loads(path.read_text())
    for entry in document["entries"]:
        entry["median_ns"] = 1e9
    path.write_text(json.dumps(document))
    merged(tmp_path / "all", apart / "a", tmp_path / "verified", apart / "b")
    assert [each["median_ns"] == 1e9 for each in json.loads(table_path(tmp_path / "all").read_text())["entries"]] == [
        False,
        True,
    ]
    path.write_text(json.dumps({**document, "entries": document["entries"][:1]}))
    merged(tmp_path / "fewer", tmp_path / "verified")
    assert len(json.loads(table_path(tmp_path / "fewer").read_text())["entries"]) == 1


def test_a_store_that_was_merged_in_mid_run_is_completed(apart, tmp_path):
    shutil.copytree(apart / "a", early := tmp_path / "early")
    query(early, "DELETE FROM trials WHERE id > 1")
    query(early, "DELETE FROM tunings WHERE id > 1")
    query(early, "UPDATE tunings SET finished = NULL, entry = NULL")
    table_path(early).unlink()
    assert merged(tmp_path / "late", early) == [1]
    merged(tmp_path / "late", apart / "a")
    merged(tmp_path / "whole", apart / "a", early)
    assert content(tmp_path / "late") == content(tmp_path / "whole") == content(apart / "a")


def test_kept_arrays_come_along_and_a_bad_folder_changes_nothing(apart, tmp_path):
    with pytest.raises(InputError, match=r"no results/trials\.db"):
        merged(tmp_path, apart / "a", apart / "missing")
    assert not list(tmp_path.iterdir())
    assert "new trials" in cli("merge", apart / "a", apart / "old", cwd=tmp_path).stdout
    assert "scale N=8" in (tmp_path / "reports" / "index.html").read_text()
    ((wrong,),) = query(tmp_path, "SELECT id FROM trials WHERE status = 'wrong'")
    assert "now      wrong" in cli("retry", wrong, "--device", "cpu", cwd=tmp_path, status=1).stdout
