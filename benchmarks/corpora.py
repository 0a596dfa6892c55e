"""Access the external corpora in the directory that SPAMD_CORPORA names."""

import os
import subprocess
import sys
from pathlib import Path


def unpack_corpus(name: str, output_directory: Path) -> Path:
    archive = Path(os.environ.get("SPAMD_CORPORA", ""), f"{name}.tar.xz")
    if not archive.exists():
        sys.exit(f"set SPAMD_CORPORA to a directory that contains {name}.tar.xz")
    if not (output_directory / name).exists():
        subprocess.run(["tar", "xf", archive, "-C", output_directory], check=True)
    return output_directory / name


def list_labelled_paths(directory: Path) -> list[tuple[str, Path]]:
    """Return (label, path) for each `directory`/LABEL/FILE, interleaved deterministically."""
    paths = sorted(directory.glob("*/*"), key=lambda path: (path.name[::-1], path))
    return [(path.parent.name, path) for path in paths]
