"""What `help()` shows: each public function, class and method has a docstring that names its parameters."""

import importlib
import inspect
import re

import pytest

PUBLIC_MODULES = ("tuner", "tuner.compat.kernel_tuner", "tuner.lookup", "tuner.observers", "tuner.ops", "tuner.search")


def is_ours(item):
    return (getattr(item, "__module__", None) or "").partition(".")[0] == "tuner"


def exported(module):
    """Return a module's `__all__`, or else the public names that it defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    own = [name for name, item in vars(module).items() if getattr(item, "__module__", None) == module.__name__]
    return [name for name in own if not name.startswith("_")]


def methods_of(cls):
    """Return the public methods that we wrote. A field whose default is a function is no method, but a parameter."""
    fields = getattr(cls, "__dataclass_fields__", ())
    routines = inspect.getmembers(cls, lambda member: inspect.isroutine(member) and is_ours(member))
    return {name: method for name, method in routines if not name.startswith("_") and name not in fields}


def public_definitions():
    """Return each public function, class and method by its dotted name."""
    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in exported(module):
            item = getattr(module, name)
            if not (callable(item) and is_ours(item)):
                continue
            found[f"{module.__name__}.{name}"] = item
            if inspect.isclass(item):
                found |= {f"{module.__name__}.{name}.{key}": method for key, method in methods_of(item).items()}
    return found


def docstring_of(item):
    """Return what an author wrote. A dataclass or a named tuple without a docstring gets its signature as one."""
    if not inspect.isclass(item):
        return inspect.getdoc(item) or ""
    own = vars(item).get("__doc__") or ""
    if not own or own.startswith(f"{item.__name__}("):
        return ""
    return own + ((item.__init__.__doc__ or "") if is_ours(item.__init__) else "")


def parameters_of(item):
    has_no_signature = inspect.isclass(item) and (issubclass(item, BaseException) or item.__dict__.get("_is_protocol"))
    names = [] if has_no_signature else inspect.signature(item).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


def faults_of(item):
    docstring = docstring_of(item)
    if not docstring:
        return ["no docstring"]
    words = set(re.findall(r"\w+", docstring))
    return [f"{name} is not mentioned" for name in parameters_of(item) if name not in words]


DEFINITIONS = public_definitions()


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_public_docstring_mentions_each_parameter(name):
    assert not faults_of(DEFINITIONS[name])


def test_functions_classes_and_methods_are_found_in_each_module():
    assert {
        "tuner.tune",
        "tuner.Out",
        "tuner.observers.Energy.observe",
        "tuner.lookup.Table.load",
    } <= DEFINITIONS.keys()
    for module in PUBLIC_MODULES:
        assert any(name.rpartition(".")[0] == module for name in DEFINITIONS)
