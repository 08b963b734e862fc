"""The export to an Optuna database."""

import datetime
import shutil
import time

import optuna
import pytest
from optuna.trial import TrialState

from tests.helpers import FIXTURES, cli, query
from tuner import InputError
from tuner.formats.optuna_file import require_replaceable


def test_optuna_loads_the_export_and_a_users_own_study_is_not_replaced(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1", tmp_path / "v1")
    cli("export", "optuna", "-o", "studies.db", cwd=folder)
    storage = f"sqlite:///{folder / 'studies.db'}"
    studies = [optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage)]
    exported = {trial.user_attrs["id"]: trial.value for study in studies for trial in study.trials}
    assert exported == dict(query(folder, "SELECT id, median_ns FROM trials WHERE phase = 'search'"))
    (scale,) = (study for study in studies if study.study_name.startswith("scale N=8: scale on "))
    assert scale.best_params == scale.user_attrs["confirmed"]["config"] == {"OFF": 0}
    assert (scale.trials[1].state, scale.trials[1].user_attrs["status"]) == (TrialState.FAIL, "wrong")

    require_replaceable(folder / "studies.db")
    optuna.create_study(storage=storage, study_name="mine")
    assert "'mine'" in cli("export", "optuna", "-o", "studies.db", cwd=folder, status=2).stderr
    assert "mine" in optuna.get_all_study_names(storage)


@pytest.fixture
def far_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-9")
        time.tzset()
        yield
    time.tzset()


def exported_study(tmp_path):
    folder = shutil.copytree(FIXTURES / "v1", tmp_path / "v1")
    cli("export", "optuna", "-o", tmp_path / "studies.db", cwd=folder)
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path / 'studies.db'}")
    return optuna.load_study(study_name=optuna.get_all_study_names(storage)[0], storage=storage), storage


def test_optuna_reads_the_times_as_it_reads_its_own_and_added_trials_are_not_replaced(tmp_path, far_east):
    before = datetime.datetime.now()
    study, _ = exported_study(tmp_path)
    study.optimize(lambda trial: 1, n_trials=1)
    ours, its_own = study.trials[0], study.trials[-1]
    assert before <= ours.datetime_start <= ours.datetime_complete <= its_own.datetime_start
    with pytest.raises(InputError, match="trials of your own"):
        require_replaceable(tmp_path / "studies.db")


def test_a_dashboards_notes_are_not_replaced(tmp_path):
    study, storage = exported_study(tmp_path)
    storage.set_study_system_attr(storage.get_study_id_from_name(study.study_name), "dashboard:note_str:0", "mine")
    with pytest.raises(InputError, match="notes on the study"):
        require_replaceable(tmp_path / "studies.db")
