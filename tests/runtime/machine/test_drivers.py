import os
import shutil
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import SMALL_CAMPAIGN, cli


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def test_the_embedded_runtime_works_alone_from_a_path_with_a_space(tmp_path, monkeypatch):
    monkeypatch.delenv("TUNER_CACHE_DIR")
    packages = Path(sysconfig.get_path("purelib"))
    if not list(packages.glob("intel_opencl_rt-*")):
        pytest.skip("the cpu extra is not installed here")
    spaced = tmp_path / "my env" / "lib"
    site = spaced / "python" / "site-packages"
    for record in [*packages.glob("intel_*.dist-info"), *packages.glob("tbb-*"), *packages.glob("tcmlib-*")]:
        shutil.copytree(record, site / record.name)
    for path in filter(Path.is_file, packages.parents[1].iterdir()):
        link_or_copy(path, spaced / path.name)
    (tmp_path / "c.toml").write_text(SMALL_CAMPAIGN)
    alone = {"PYTHONPATH": str(site), "OCL_ICD_VENDORS": str(site), "OCL_ICD_FILENAMES": ""}
    environment = {**os.environ, **alone, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert "Intel(R) OpenCL" in cli("run", "c.toml", "--trials", 1, cwd=tmp_path, env=environment).stdout
    assert list((tmp_path / "cache").glob("opencl-tuner/*/libintelocl.so"))
    for folder in ("my env", "cache"):
        shutil.rmtree(tmp_path / folder)
