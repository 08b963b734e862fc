"""The package's files import each other one way. `make lint` checks the same of its folders."""

import graphlib

import grimp
import pytest


def test_no_files_import_each_other_in_a_cycle():
    """Imports count wherever they stand: at the top, under TYPE_CHECKING, or inside a function."""
    graph = grimp.build_graph("tuner", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tuner.cli" in imports["tuner.__main__"]

    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
