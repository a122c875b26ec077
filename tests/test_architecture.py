"""Data flows one way through the package, and imports follow it."""

import ast
import configparser
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "polymnlogit"
MAY_IMPORT = {
    "execution": set(),
    "numerics": {"execution"},
    "design": {"execution", "numerics"},
    "inference": {"execution", "numerics", "design"},
    "reports": set(),
    "storage": set(),
    "models": {"execution", "numerics", "design", "inference", "reports", "storage"},
    "sklearn": {"models"},
    "datasets": {"models"},
}


def imports(layer):
    """The dotted name of everything that a layer imports, even inside a function."""
    for path in [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]:
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def test_every_module_belongs_to_a_layer():
    found = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in found} - {"__init__"} <= set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_the_layers_below_it(layer):
    ours = {name for name in imports(layer) if name.startswith("polymnlogit.")}
    assert {name for name in ours if name.split(".")[1] not in MAY_IMPORT[layer] | {layer}} == set()


def test_numerical_code_knows_only_arrays():
    libraries = {name.split(".")[0] for name in imports("numerics")}
    assert "numpy" in libraries and not libraries & {"pandas", "statsmodels", "patsy", "formulaic"}


def test_importing_the_package_imports_no_extra():
    code = "import sys, polymnlogit; print({'matplotlib', 'sklearn', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_folder_ships():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("*.py")}
    assert folders <= set(setup["options"]["packages"].split())
