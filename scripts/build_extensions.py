"""Compile the modules of spamd.extensions in the checkout: `python -m scripts.build_extensions`.

Only those whose source has changed are compiled. With no C compiler, it prints a warning.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spamd.extensions import MODULES, get_extension_path, get_source_path

# These modules read hostile mail, so every index is checked.
_CYTHON_OPTIONS = ("-3", "--directive", "annotation_typing=False,boundscheck=True,wraparound=True")
# Without contraction, floating-point results equal those of the uncompiled modules.
_C_OPTIONS = ("-O2", "-fPIC", "-fwrapv", "-ffp-contract=off", "-DNDEBUG", "-w", "-shared")
_LINKER_OPTIONS = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-s",)


def compile_c_file(source: Path, target: Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    options = [*_C_OPTIONS, *_LINKER_OPTIONS, *shlex.split(os.environ.get("CFLAGS", ""))]
    command = [*compiler, *options, "-I", sysconfig.get_path("include"), str(source)]
    subprocess.run([*command, "-o", target], check=True, stderr=subprocess.PIPE, text=True)


def find_missing_requirement() -> str:
    """Return what must be installed before an extension can be compiled, or ""."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        return f"Python's headers are missing; install the package {package}"
    with tempfile.TemporaryDirectory() as directory:
        (source := Path(directory, "probe.c")).write_text("#include <Python.h>\n")
        try:
            compile_c_file(source, source.with_suffix(".so"))
        except OSError, subprocess.CalledProcessError:
            return "there is no working C compiler; install the packages gcc and libc6-dev"
    return ""


def build_extension(module_name: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".build-", dir=target.parent) as directory:
        c_file, library = Path(directory, "module.c"), Path(directory, target.name)
        command = [sys.executable, "-m", "cython", *_CYTHON_OPTIONS, "--module-name", module_name]
        subprocess.run([*command, "-o", c_file, get_source_path(module_name)], check=True)
        try:
            compile_c_file(c_file, library)
        except subprocess.CalledProcessError as error:
            sys.exit(f"cannot compile {module_name}:\n{error.stderr}")
        library.replace(target)  # atomic, since a running process may import it


def build_extensions(targets: dict[str, Path]) -> None:
    """Compile each module to its path in `targets`."""
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        list(executor.map(build_extension, targets, targets.values()))


def main() -> None:
    current = {name: get_extension_path(name) for name in MODULES}
    for path in get_source_path("spamd").with_suffix("").glob("*/*.so"):
        if path not in current.values():
            path.unlink()
    if not (targets := {name: path for name, path in current.items() if not path.exists()}):
        return
    if requirement := find_missing_requirement():
        print(f"spamd will run several times slower, because {requirement}", file=sys.stderr)
    else:
        build_extensions(targets)


if __name__ == "__main__":
    main()
