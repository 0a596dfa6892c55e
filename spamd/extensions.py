"""Imports the compiled form of a module, if one was built from its current source.

The modules in MODULES are plain Python. scripts/build_extensions.py compiles them with Cython,
which takes C types from the .pxd file beside each. An extension's file name has a checksum of both
sources, so a stale extension is never imported. SPAMD_PURE_PYTHON=1 disables all extensions.
"""

import os
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

MODULES = (
    "spamd.features.minhash",
    "spamd.features.tokenizer",
    "spamd.message.field_scanner",
    "spamd.message.html",
    "spamd.model.kernel",
)
DISABLING_VARIABLE = "SPAMD_PURE_PYTHON"


def get_source_path(module_name: str) -> Path:
    return Path(__file__).parent.parent / f"{module_name.replace('.', '/')}.py"


def get_extension_path(module_name: str) -> Path:
    """Return the path of the extension for the module's current source. It may not exist."""
    source = get_source_path(module_name)
    checksum = zlib.crc32(source.read_bytes() + source.with_suffix(".pxd").read_bytes())
    return source.with_name(f"{source.stem}.{checksum:08x}{EXTENSION_SUFFIXES[0]}")


def describe_slowdown() -> str:
    """Return one line on why the modules run uncompiled, or "" if all are compiled."""
    if os.environ.get(DISABLING_VARIABLE):
        cause = f"{DISABLING_VARIABLE} is set"
    elif all(get_extension_path(name).exists() for name in MODULES):
        return ""
    else:
        cause = (
            "there was no C compiler, or its source has changed; install gcc, libc6-dev and "
            "Python's headers, and repeat the `pip install` (for `make run`, delete .venv first)"
        )
    return f"scoring is several times slower because the kernel is not compiled: {cause}"


class _ExtensionFinder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name in MODULES and (extension := get_extension_path(name)).exists():
            return spec_from_file_location(name, extension)
        return None


def install_finder() -> None:
    if not os.environ.get(DISABLING_VARIABLE):
        sys.meta_path.insert(0, _ExtensionFinder())
