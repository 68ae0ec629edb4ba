"""The rules that keep the package easy to live in."""

import ast
import dataclasses
import inspect
import re
from collections import Counter
from graphlib import TopologicalSorter

import pytest

import imgpack
from imgpack.augment import ops
from imgpack.options import OpenOptions, PackOptions
from imgpack.tools.compiling import all_kernels
from tests.support import ROOT

LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)  # from the top down
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.glob("imgpack/**/*.py")
}
OF_NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_replace"}  # public, despite their names


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


@pytest.mark.slow
def test_a_package_imports_only_from_those_below_it():
    def depth(module):
        package = [*module.split("."), ""][1]
        return LAYERS.index(package) if package in LAYERS else len(LAYERS)

    assert set(LAYERS) == {path.parent.name for path in ROOT.glob("imgpack/*/__init__.py")}
    graph = {module: set(imports(tree)) for module, tree in TREES.items() if module.split(".")[1][0] != "_"}
    for module, imported in graph.items():
        assert all(depth(name) >= depth(module) for name in imported if name.startswith("imgpack.")), module
    TopologicalSorter(graph).prepare()  # raises on a cycle


@pytest.mark.slow
@pytest.mark.parametrize(
    ("libraries", "homes"),
    [
        (
            {"torch", "torchvision", "nvidia"},
            (
                *("augment.dali", "augment.converting", "augment.own_transforms"),
                *("loader", "tools.doctor", "adapters", "bench"),
            ),
        ),
        ({"numba", "llvmlite"}, ("kernels", "bench.loaders.ffcv")),  # which reads FFCV's thread limit
    ],
)
def test_heavy_libraries_stay_in_their_homes(libraries, homes):
    users = {module for module, tree in TREES.items() if libraries & {name.split(".")[0] for name in imports(tree)}}
    assert users and [module for module in users if not module.removeprefix("imgpack.").startswith(homes)] == []


def foreign_underscore_names(trees):
    """Underscore names that a module uses, but that nothing in its own folder defines."""

    def defined(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
                yield node.attr

    def used(tree, folder):
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and ast.unparse(node) != "os._exit":
                yield node.attr
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
                yield str(getattr(node.args[1], "value", ""))
            elif isinstance(node, ast.ImportFrom) and node.module.rpartition(".")[0] != folder:
                yield from (f"{alias.name} of {node.module}" for alias in node.names)

    def is_self(node):
        return isinstance(node, ast.Name) and node.id == "self"

    own = {(module.rpartition(".")[0], name) for module, tree in trees.items() for name in defined(tree)}
    return {
        (module, name)
        for module, tree in trees.items()
        for folder in [module.rpartition(".")[0]]
        for name in used(tree, folder)
        if re.match("_[^_]", name) and (folder, name) not in own and name not in OF_NAMED_TUPLES
    }


@pytest.mark.slow
def test_no_module_uses_another_packages_underscore_names():
    numbas = foreign_underscore_names(TREES)
    torchs = {("imgpack.loader.worker_memory", "_new_shared_fd_cpu")}  # which it does without if torch drops it
    others = {module for module, _ in numbas - torchs} - {"imgpack.adapters.dali.pipelines"}  # which uses DALI's
    assert {module.rpartition(".")[0] for module in others} == {"imgpack.kernels"}
    intruder = {"imgpack.tools.new": ast.parse("from imgpack.dataset.view import _TASK_BYTES\ndataset._view = 1")}
    assert len(foreign_underscore_names(TREES | intruder) - numbas) == 2


def test_doctor_knows_every_kernel():
    functions = [
        (module, node) for module, tree in TREES.items() for node in tree.body if hasattr(node, "decorator_list")
    ]
    kernels = {(module, node.name) for module, node in functions if "kernel" in map(ast.unparse, node.decorator_list)}
    assert kernels == {(kernel.py_func.__module__, kernel.py_func.__name__) for kernel in all_kernels()}


@pytest.mark.slow
def test_no_two_classes_share_a_name():
    classes = [node for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(node.name.strip("_") for node in classes).items() if count > 1] == []


def test_tests_mirror_the_package():
    folders = {path.parent.name for path in ROOT.glob("tests/*/test_*.py")}
    assert folders - {"golden"} == set(LAYERS)


@pytest.mark.parametrize(
    ("function", "options"), [(imgpack.open, [OpenOptions]), (imgpack.pack, [OpenOptions, PackOptions])]
)
def test_every_option_is_a_typed_keyword_with_its_default(function, options):
    parameters = inspect.signature(function).parameters
    for field in (field for kind in options for field in dataclasses.fields(kind)):
        assert parameters[field.name].default in (field.default, ...) or field.name == "format"
        assert field.name in imgpack.open.__doc__ + imgpack.pack.__doc__
    assert all(each.annotation is not each.empty and each.kind != each.VAR_KEYWORD for each in parameters.values())


def test_each_back_end_runs_every_operation_for_its_pixels():
    from imgpack.augment.cpu.ops import RUNNERS
    from imgpack.augment.dali.operators import OPERATORS
    from imgpack.augment.native import ops as native

    kinds = {kind for kind in vars(ops).values() if inspect.isclass(kind) and issubclass(kind, ops.Op)}
    on_pixels = kinds - {ops.Op, ops.Geometric, ops.Shift, ops.Gather, ops.Adjustment, ops.Blend, ops.Paste}
    assert RUNNERS.keys() == {kind for kind in on_pixels if kind.pixels != ops.NATIVE_ONLY}
    assert OPERATORS.keys() == RUNNERS.keys() - {ops.Call}
    assert {*native.RUNNERS, *native.GATHERERS} == {kind for kind in on_pixels if kind.pixels != ops.RGB_ONLY}
