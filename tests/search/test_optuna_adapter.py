"""The default sampler in a user's own Optuna study."""

import math
import pickle

import optuna
import pytest

import tuner
from tests.helpers import BOWL, bowl
from tuner.search import Sampler

SPACE = tuner.Space({"A": [1, 2, 3, 4], "B": ["x", "y"], "C": [0.5, 1.0], "ONE": [7]}, ["A * C <= 3"])


def suggest(trial):
    a, b = trial.suggest_int("A", 1, 4), trial.suggest_categorical("B", ["y", "x", "unused"])
    return {"A": a, "B": b, "C": trial.suggest_float("C", 0.5, 1.0, step=0.5), "ONE": 7}


def in_bowl(trial):
    return bowl({name: trial.suggest_categorical(name, values) for name, values in BOWL.parameters.items()})


def study_of(space=SPACE, **options):
    return optuna.create_study(sampler=Sampler(space, seed=0), **options)


def distinct(study):
    configs = [{**trial.params, "ONE": 7} for trial in study.trials if trial.params]
    assert all(config in SPACE for config in configs)
    assert len({frozenset(config.items()) for config in configs}) == len(configs)
    return len(configs)


@pytest.mark.parametrize("threads", [1, 3])
def test_each_legal_config_runs_once_whatever_becomes_of_it_and_the_study_stops(threads):
    def objective(trial):
        config = suggest(trial)
        if config["A"] == 2:
            raise ValueError if config["B"] == "x" else optuna.TrialPruned
        return math.nan if config["A"] == 3 else config["A"] + config["C"]

    study = study_of()
    study.optimize(objective, n_trials=100, catch=[ValueError], n_jobs=threads)
    assert (distinct(study), study.best_value) == (14, 1.5)
    assert len(study.trials) < 14 + threads + (threads > 1)


@pytest.mark.parametrize("score", [lambda time: 1 / time, lambda time: -time])
def test_it_maximises(score):
    study = study_of(BOWL, direction="maximize")
    study.optimize(lambda trial: score(in_bowl(trial)), n_trials=60)
    assert study.best_value == score(1)


def test_it_learns_to_avoid_failures():
    def objective(trial):
        time = in_bowl(trial)
        return time if trial.params["A"] < 8 else math.nan

    failures = []
    for seed in range(8):
        study = optuna.create_study(sampler=tuner.search.Sampler(BOWL, seed=seed))
        study.optimize(objective, n_trials=50)
        failures.append(sum(trial.value is None for trial in study.trials[10:]))
    assert sum(failures) < 8 * 16, failures  # Chance would give 23 each, and one seed's count varies by 4.


def test_a_batch_has_no_repeats_and_the_end_is_said():
    study = study_of()
    for trial in [study.ask() for _ in range(14)]:
        suggest(trial)
    assert distinct(study) == 14
    with pytest.raises(optuna.TrialPruned, match="Every legal config"):
        suggest(study.ask())


def test_a_stored_study_resumes_with_a_new_or_a_pickled_sampler():
    storage = optuna.storages.InMemoryStorage()
    first = study_of(storage=storage, study_name="mine")
    first.optimize(lambda trial: suggest(trial)["A"], n_trials=5)
    for sampler in (pickle.loads(pickle.dumps(first.sampler)), Sampler(SPACE, seed=0), Sampler(SPACE)):
        study = optuna.load_study(storage=storage, study_name="mine", sampler=sampler)
        study.optimize(lambda trial: suggest(trial)["A"], n_trials=5)
    assert distinct(study) == 14


def test_enqueued_values_are_completed_legally_and_other_parameters_are_sampled():
    study = study_of()
    for _ in range(2):
        study.enqueue_trial({"A": 4})
    study.optimize(lambda trial: suggest(trial)["A"] + trial.suggest_float("free", 0, 1), n_trials=2)
    assert {(trial.params["B"], trial.params["C"]) for trial in study.trials} == {("x", 0.5), ("y", 0.5)}
    assert len({trial.params["free"] for trial in study.trials}) == 2


def test_mistakes():
    with pytest.raises(tuner.InputError, match=r"A=\d is in the sampler's space"):
        study_of().optimize(lambda trial: trial.suggest_int("A", 10, 20), n_trials=1)
    with pytest.raises(tuner.InputError, match="one objective"):
        suggest(study_of(directions=["minimize"] * 2).ask())


def test_a_conditional_objective_resumes_and_a_sampler_serves_two_studies_of_one_name():
    def objective(trial):
        return suggest(trial)["A"] if trial.suggest_int("A", 1, 4) == 4 else 9

    sampler = Sampler(SPACE, seed=0)
    for storage in (optuna.storages.InMemoryStorage(), optuna.storages.InMemoryStorage()):
        optuna.create_study(storage=storage, study_name="mine", sampler=sampler).optimize(objective, n_trials=10)
        resumed = optuna.load_study(storage=storage, study_name="mine", sampler=Sampler(SPACE, seed=0))
        resumed.optimize(objective, n_trials=100)
        assert sorted(trial.params["A"] for trial in resumed.trials) == sorted(config["A"] for config in SPACE)
