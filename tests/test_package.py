"""The directions of imports, and the wheel."""

import ast
import shutil
import sys
import zipfile

import pytest
from helpers import ROOT, run_python

PACKAGE = ROOT / "sb_espnet_ext"
TOOLKITS = {"speechbrain", "espnet", "espnet2"}


def find_imports(subpackage):
    names = set()
    for path in (PACKAGE / subpackage).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                names.add(node.module)
    assert names
    return names


def find_external_imports(subpackage):
    """Return the top-level packages outside the standard library that a subpackage imports."""
    packages = {name.partition(".")[0] for name in find_imports(subpackage)}
    return packages - sys.stdlib_module_names - {PACKAGE.name}


def find_subpackage_imports(subpackage):
    names = find_imports(subpackage)
    return {name.split(".")[1] for name in names if name.startswith(f"{PACKAGE.name}.")}


def test_the_import_contracts_hold():
    code = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    assert " kept, 0 broken" in run_python("-c", code, "--no-cache", cwd=ROOT).stdout


@pytest.mark.parametrize("subpackage", ["nnet", "lobes"])
def test_the_networks_import_only_torch(subpackage):
    assert find_external_imports(subpackage) - {"triton"} == {"torch"}


@pytest.mark.parametrize("subpackage", ["data", "convert", "runtime", "export"])
def test_the_lower_packages_import_no_toolkit(subpackage):
    assert not find_external_imports(subpackage) & TOOLKITS


@pytest.mark.parametrize("toolkit", ["speechbrain", "espnet"])
def test_a_toolkits_package_does_not_import_the_other_toolkit(toolkit):
    assert all(name.startswith(toolkit) for name in find_external_imports(toolkit) & TOOLKITS)


@pytest.mark.parametrize(
    ("subpackage", "allowed"),
    [("nnet", {"nnet"}), ("lobes", {"nnet", "lobes"})],
)
def test_the_networks_import_no_other_subpackage(subpackage, allowed):
    assert find_subpackage_imports(subpackage) == allowed


def test_data_imports_no_network():
    assert not find_subpackage_imports("data") & {"lobes", "nnet"}


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "results", "tests", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, directory / "source", ignore=ignored)
    # Without isolation, the build needs neither an installer nor a package index.
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", directory, source)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def list_files(directory, prefix=""):
    paths = (path for path in directory.rglob("*.*") if "__pycache__" not in path.parts)
    return {prefix + path.relative_to(directory).as_posix() for path in paths}


def test_the_wheel_contains_every_file(unpacked_wheel):
    expected = list_files(PACKAGE) | list_files(ROOT / "hparams", "hparams/")
    assert list_files(unpacked_wheel / "sb_espnet_ext") == expected


WITHOUT_ESPNET = """
import site, sys
site.addsitedir(sys.argv[1])
assert "_TaskFinder" in str(sys.meta_path[0])
from sb_espnet_ext.espnet import MultiMask
"""


def test_without_espnet_the_wheel_installs_its_hook_and_names_the_extra(unpacked_wheel, tmp_path):
    result = run_python("-S", "-c", WITHOUT_ESPNET, unpacked_wheel, cwd=tmp_path, check=False)
    assert "install sb_espnet_ext[espnet]" in result.stderr.splitlines()[-1]
