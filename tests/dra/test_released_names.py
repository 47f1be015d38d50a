"""All that the previous version offered to a new driver is still there, under the same names."""

import ast
import importlib
import inspect

import pytest

from dra.driver import Driver
from gpu.driver import GpuDriver
from lab.layout import CHECKOUT
from lab.previous import COMMIT
from lab.programs import run
from tests.dra.toy import ToyDriver

GIT = ("git", "-C", CHECKOUT)
FILES = run(*GIT, "ls-tree", "-r", "--name-only", COMMIT, "dra", "agent/wiring.py").split()
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def released(path):
    return run(*GIT, "show", f"{COMMIT}:{path}")


def defined(node):
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else []
    return [
        name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)
    ]


def lacking(body, owner):
    for node in body:
        for name in defined(node):
            if name.startswith("_") and name != "__init__":
                continue
            if not hasattr(owner, name):
                yield f"{owner.__name__}.{name}"
            elif isinstance(node, ast.ClassDef):
                yield from lacking(node.body, getattr(owner, name))
            elif isinstance(node, FUNCTIONS) and callable(function := getattr(owner, name)):
                now = {"self", "cls", *inspect.signature(function).parameters}
                before = (one.arg for one in (*node.args.args, *node.args.kwonlyargs))
                yield from (f"{owner.__name__}.{name}({arg})" for arg in before if arg not in now)


@pytest.mark.parametrize(
    "path", [one for one in FILES if one.endswith(".py") and "_pb2" not in one]
)
def test_a_released_module_has_its_functions_classes_and_arguments(path):
    name = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    assert list(lacking(ast.parse(released(path)).body, importlib.import_module(name))) == []


def test_the_released_toy_driver_is_a_whole_driver_of_todays_kit():
    scope = {"__name__": "toy"}
    exec(released("tests/dra/toy.py"), scope)
    assert issubclass(scope["ToyDriver"], Driver)
    assert not inspect.isabstract(scope["ToyDriver"])


def test_a_driver_may_still_be_registered_by_its_class(monkeypatch):
    wiring = importlib.import_module("agent.wiring")
    monkeypatch.setitem(wiring.DRIVERS, "toy", ToyDriver)
    assert wiring.chosen("toy,gpu") == [GpuDriver, ToyDriver]
