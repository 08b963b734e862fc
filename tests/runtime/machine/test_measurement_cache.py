"""The facts that are kept of a device between runs."""

import tuner
from tests.helpers import PAPER_GPU
from tuner.runtime.machine import measurement_cache as facts


def test_a_fact_is_kept_by_device_and_driver_and_a_damaged_one_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_DIR", str(tmp_path))
    facts.keep(PAPER_GPU, "rate", 125)
    assert facts.recall(PAPER_GPU, "rate") == 125
    assert facts.recall(tuner.Device(**{**vars(PAPER_GPU), "driver": "2"}), "rate") is None
    (path,) = tmp_path.rglob("*.json")
    for damaged in (path.read_text().replace("125", "126"), "7", "{"):
        path.write_text(damaged)
        assert facts.recall(PAPER_GPU, "rate") is None
    monkeypatch.setenv("TUNER_CACHE_DIR", str(path))
    facts.keep(PAPER_GPU, "rate", 125)
    assert facts.recall(PAPER_GPU, "rate") is None
