"""`tuner verify`: checking and timing a table without a search."""

import json

import tuner
from tests.helpers import COL2IM, SMALL_CAMPAIGN, cli, query, table_path
from tests.tuning.faulty_copy import X, tune
from tuner.lookup import Table


def test_verify_times_afresh_reports_another_driver_and_refuses_an_illegal_config(tmp_path):
    tuner.tune([COL2IM, {**COL2IM, "batch": 2}], trials=1, dir=tmp_path)
    old = json.loads(table_path(tmp_path).read_text())
    driver, old["device"]["driver"] = old["device"]["driver"], "0.1"
    old["entries"][0] |= {"driver": "0.1", "median_ns": 1e12, "source_hash": "other"}
    old["entries"][1]["config"]["VEC_C"] = 5
    (tmp_path / "old.json").write_text(json.dumps(old))
    done = cli("verify", "old.json", "-o", "new.json", cwd=tmp_path, status=1)
    assert "the table is from driver 0.1" in done.stderr
    assert all(part in done.stdout for part in ("its source has changed", "illegal"))
    (entry,) = Table.load(tmp_path / "new.json").entries
    assert (entry["config"], entry["driver"]) == (old["entries"][0]["config"], driver)
    assert entry["median_ns"] < 1e12


def test_the_driver_update_routine(tmp_path):
    (tmp_path / "c.toml").write_text(SMALL_CAMPAIGN)
    tuner.tune(tmp_path / "c.toml", trials=1, dir=tmp_path / "before")
    old = json.loads(table_path(tmp_path / "before").read_text())
    config = {"STAGED": 1, "VEC_C": 1, "VEC_P": 1, "LOCAL_C": 1, "LOCAL_P": 1}
    old["entries"][0] |= {"driver": "0.1", "median_ns": 1, "interval_ns": [1, 1], "config": config}
    (tmp_path / "old.json").write_text(json.dumps(old))
    cli("verify", "old.json", "-o", "new.json", cwd=tmp_path)
    assert "1 slower" in cli("compare", "old.json", "new.json", cwd=tmp_path, status=1).stdout
    cli("run", "c.toml", "--trials", 1, "--from", "new.json", cwd=tmp_path)
    assert (json.dumps(config),) in query(tmp_path, "SELECT config FROM trials WHERE phase = 'confirm'")
    assert Table.load(table_path(tmp_path)).outdated(driver=old["device"]["driver"]) == []


def test_a_check_that_lives_in_a_script_is_not_passed_off_as_verified(tmp_path):
    tune(tmp_path, [0], expected=None, check=lambda outputs, config: (outputs[0] == X).all())
    assert "its check is a function in a script" in cli("retry", 1, "--dir", tmp_path).stdout
    assert "unchecked" in cli("verify", table_path(tmp_path), "-o", tmp_path / "new.json", status=2).stdout
    assert Table.load(tmp_path / "new.json").entries == Table.load(table_path(tmp_path)).entries


def test_each_entry_is_verified_with_the_tuning_that_made_it(tmp_path):
    tune(tmp_path, [100])
    tune(tmp_path, [101], cache="cold")
    assert list(tune(tmp_path, [102], expected=[X + 1]).trials.status) == ["wrong"]
    assert cli("verify", table_path(tmp_path)).stdout.count(" ok ") == 2
