"""An operation is one folder: among the built-in ones, or as a user's file."""

import json
import subprocess

import pytest

import tuner.kernels
from tests.helpers import FIXTURES, cli, searched, table_path
from tuner.core.problem import Problem
from tuner.lookup import Table
from tuner.resolving import resolve
from tuner.user.catalog import find_operations

FOLDER = FIXTURES / "plug_in"
C_PROGRAM = """
#include "tuned_runner.h"
int main(void) {
  static float x[8][50], sums[8];
  tuned_session session;
  tuned_layer layer;
  for (int i = 0; i < 400; i++) x[i / 50][i % 50] = (float)(i / 50);
  if (tuned_open(&session, ".") || tuned_load(&session, "row_sums rows=8 columns=50", &layer) ||
      tuned_write(&layer, "x", x, sizeof x) || tuned_run(&layer) || tuned_read(&layer, "sums", sums, sizeof sums))
    return puts(session.error), 1;
  return printf("%g %g", sums[1], sums[7]), 0;
}
"""


@pytest.fixture(params=["built in", "a user's file"])
def files(request, monkeypatch):
    """The files that a campaign must name for the operation to be found."""
    if request.param == "a user's file":
        yield [FOLDER / "row_sums" / "__init__.py"]
        return
    monkeypatch.setattr(tuner.kernels, "__path__", [*tuner.kernels.__path__, str(FOLDER)])
    tuner.kernels.built_in_operations.cache_clear()
    yield []
    tuner.kernels.built_in_operations.cache_clear()


def test_it_is_tuned_looked_up_borrowed_from_exported_and_reported(files, pocl, program, tmp_path):
    campaign = f'kernels = {json.dumps(list(map(str, files)))}\n[[problem]]\nop = "row_sums"\nrows = 8\ncolumns = 50\n'
    (tmp_path / "sums.toml").write_text(campaign)
    cli("run", "sums.toml", "--trials", 4, "--device", str(pocl), cwd=tmp_path)
    assert len(searched(tmp_path)) == 4
    assert '{"GROUP": 2}' not in searched(tmp_path)
    (page,) = (tmp_path / "reports").rglob("*.html")
    assert "row_sums rows=8 columns=50" in page.read_text()

    table = Table.load(table_path(tmp_path))
    assert table.lookup("row_sums", rows=8, columns=50).how == "exact"

    # Whichever config won, this one is a winner that a smaller problem cannot take as it is.
    document = json.loads(table_path(tmp_path).read_text())
    document["entries"][0] |= {"kernel": "forwards", "config": {"GROUP": 8}, "median_ns": 1, "default_ns": 1}
    operation = find_operations(files)["row_sums"]
    near, far = (
        resolve(Table(document), pocl, Problem.parse(operation, {"rows": 5, "columns": columns}))
        for columns in (60, 6000)
    )
    assert (near.how, near.candidate.config) == ("borrowed", {"GROUP": 4})
    assert (far.how, far.candidate.kernel) == ("default", "forwards")

    cli("export", "c", "--runner", "-o", ".", cwd=tmp_path)
    (tmp_path / "main.c").write_text(C_PROGRAM)
    subprocess.run([program("cc"), "-std=c99", "main.c", "-lOpenCL"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True).stdout == "50 350"
