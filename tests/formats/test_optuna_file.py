import shutil

import optuna
from optuna.trial import TrialState

from tests.helpers import FIXTURES, cli, query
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
