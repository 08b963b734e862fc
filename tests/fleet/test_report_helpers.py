"""The processes that make a report during its run."""

import contextlib
import shutil

import pytest

import tuner
from tests.helpers import COL2IM
from tuner.fleet.report_helpers import ReportHelpers
from tuner.report import figures
from tuner.report.page import write_report
from tuner.store.database import Store
from tuner.store.folder import Folder


@pytest.mark.figures
def test_helpers_make_the_report_that_the_run_itself_would(tmp_path, monkeypatch):
    tuner.tune([COL2IM], trials=3, dir=tmp_path)
    folder = Folder(tmp_path)
    page = folder.report.read_text()
    shutil.rmtree(folder.report.parent)

    with contextlib.closing(ReportHelpers(folder, 1)) as helpers:
        helpers.draft(1)
        assert helpers._drafts[0].result()
        with monkeypatch.context() as patch, Store(folder.database) as store:
            patch.setattr(figures, "problem_figures", lambda *_: pytest.fail("the draft was not used"))
            write_report(store, folder.report)

        folder.report.unlink()
        assert helpers.write_page()
        assert folder.report.read_text() == page

        folder.database.unlink()
        assert not helpers.write_page()
        assert not helpers.write_page()  # It has ended.
