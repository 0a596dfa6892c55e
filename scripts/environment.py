"""Make a directory a venv of the running interpreter: `python -m scripts.environment DIRECTORY`."""

import shutil
import sys
import venv
from pathlib import Path

INTERPRETER = Path(sys.executable).resolve()

_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_VENV_ENTRIES = ("bin", "include", "lib64", "lib")


def require_venv_or_empty(directory: Path) -> None:
    """Exit unless `directory` is a venv, is empty or does not exist."""
    if not directory.exists() or (directory / "pyvenv.cfg").is_file():
        return
    if not directory.is_dir() or any(directory.iterdir()):
        sys.exit(f"{directory} exists and is not a venv (it has no pyvenv.cfg); move it away")


def is_current_venv(directory: Path) -> bool:
    """Return whether `directory` is a complete venv of the running interpreter."""
    # `python -m venv` over another interpreter's venv rewrites pyvenv.cfg but keeps bin/python,
    # so pyvenv.cfg does not identify the interpreter.
    return (directory / "bin/python").resolve() == INTERPRETER and any(
        directory.glob(f"lib/python{_VERSION}*/site-packages/pip")
    )


def ensure_venv(directory: Path) -> None:
    """Create or rebuild the venv unless it is current. Unrelated files in it are kept."""
    require_venv_or_empty(directory)
    if is_current_venv(directory):
        return
    for path in (directory / name for name in _VENV_ENTRIES):
        if path.is_symlink():
            path.unlink()
        elif path.exists():
            shutil.rmtree(path)
    venv.create(directory, symlinks=True, with_pip=True)


if __name__ == "__main__":
    try:
        ensure_venv(Path(sys.argv[1]))
    except OSError as error:
        sys.exit(f"cannot create the venv {sys.argv[1]}: {error}")
