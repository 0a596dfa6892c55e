"""The compiled and the uncompiled form of the modules in spamd.extensions."""

import json
import os
import shutil
import subprocess
import sys
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest

from spamd import extensions
from spamd.filter import Filter
from spamd.model import kernel
from spamd.model.starter import load_starter
from tests.support import mail
from tests.support.requirements import require_program, require_root
from tests.support.servers import ROOT

PRINT_COMPILED_MODULES = """
import importlib
from spamd.extensions import MODULES
print(*(name for name in MODULES if importlib.import_module(name).__file__.endswith(".so")))
"""
PURE = {extensions.DISABLING_VARIABLE: "1"}


def run_python(*arguments, directory=ROOT, check=True, **variables):
    environment = os.environ | {extensions.DISABLING_VARIABLE: "", "PYTHONPATH": ""} | variables
    command = [sys.executable, *arguments]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert not (check and result.returncode), result.stderr
    return result


def list_compiled_modules(**options):
    return tuple(run_python("-c", PRINT_COMPILED_MODULES, **options).stdout.split())


@pytest.fixture(autouse=True)
def _require_compiler():
    require_program("cc")


@pytest.fixture
def checkout(tmp_path):
    for name in ("scripts", "spamd"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


def test_every_module_with_c_types_is_compiled_unless_disabled():
    sources = {path.with_suffix(".py") for path in ROOT.glob("spamd/**/*.pxd")}
    assert sources == set(map(extensions.get_source_path, extensions.MODULES))
    assert list_compiled_modules() == extensions.MODULES
    assert list_compiled_modules(**PURE) == ()


@pytest.mark.parametrize("suffix", [".py", ".pxd"])
def test_stale_extension_is_not_imported_and_the_build_removes_it(checkout, suffix):
    with (checkout / f"spamd/model/kernel{suffix}").open("a") as source:
        source.write("# changed\n")
    missing = set(extensions.MODULES).difference(list_compiled_modules(directory=checkout))
    assert missing == {"spamd.model.kernel"}
    result = run_python("-m", "scripts.build_extensions", directory=checkout, CC="missing-compiler")
    [line] = result.stderr.splitlines()
    assert "slower" in line
    assert "gcc" in line
    assert list(checkout.glob("spamd/model/kernel*.so")) == []


def test_check_reports_whether_the_kernel_is_compiled(checkout):
    def get_kernel_line():
        arguments = ("-m", "spamd", "check", "--state", checkout / "state")
        lines = run_python(*arguments, directory=checkout, check=False).stdout.splitlines()
        return next(" ".join(line.split()) for line in lines if line.split()[1] == "kernel")

    assert get_kernel_line() == "ok kernel is compiled"
    next(checkout.glob("spamd/model/kernel*.so")).unlink()
    assert get_kernel_line().startswith("warning kernel scoring is several times slower")


def test_install_without_a_compiler_changes_nothing(tmp_path):
    require_root("to run the installer")
    variables = {"CC": "missing-compiler", "DESTDIR": str(tmp_path)}
    result = run_python("-m", "scripts.install", check=False, **variables)
    assert result.returncode == 1
    assert "install the packages gcc and libc6-dev" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_both_forms_fit_the_same_model_and_give_the_same_scores(corpus, tmp_path):
    paths = [
        path
        for name in ("modern", "chinese")
        for files in [sorted(corpus(name).rglob("*.eml"))]
        for path in files[:: len(files) // 100]
    ]
    for index, path in enumerate(paths[::3]):
        (directory := tmp_path / "mail" / path.parent.name).mkdir(parents=True, exist_ok=True)
        path.copy(directory / f"{index}.eml")

    def classify_messages(state, **variables):
        command = ("-m", "spamd", "classify", "--json", "--state", state, *paths)
        starter_output = run_python(*command, **variables).stdout
        run_python("-m", "spamd", "train", "--state", state, tmp_path / "mail", **variables)
        output = starter_output + run_python(*command, **variables).stdout
        return [
            score for line in output.splitlines() for score in json.loads(line)["scores"].values()
        ]

    expected = classify_messages(tmp_path / "pure", **PURE)
    assert len(expected) == 4 * len(paths)
    assert classify_messages(tmp_path / "compiled") == pytest.approx(expected, abs=1e-9)


def test_index_out_of_range_raises_an_error():
    with pytest.raises(IndexError):
        kernel.map_buckets_to_rows(array("I", [0, 1]), array("B", [0]), array("I", [256]))
    model = load_starter()
    row_ids = array("I", [len(model.matrix.rows)] * 4)
    with pytest.raises(IndexError):
        model.matrix.evaluator.score_document(row_ids, [0, 1, 2, 3, 4], 1, [0.0, 0.0])


def test_threads_that_share_a_filter_get_the_same_outcomes():
    mail_filter = Filter(load_starter())
    messages = [
        mail.build_message(label, index) + chr(0x3400 + index).encode()
        for label in mail.WORDS
        for index in range(200)
    ]
    with ThreadPoolExecutor(8) as executor:
        outcomes = list(executor.map(mail_filter.check, messages))
    assert outcomes == list(map(mail_filter.check, messages))
