"""Hatchling's build hook, which adds the compiled modules to a wheel if there is a C compiler."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent.parent))

from scripts import build_extensions
from spamd.extensions import MODULES, get_extension_path


class ExtensionHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            build_extensions.main()
        elif requirement := build_extensions.find_missing_requirement():
            self.app.display_warning(f"building a slower, uncompiled wheel, because {requirement}")
        else:
            self._output_directory = tempfile.TemporaryDirectory()  # removed on exit
            paths = {name: get_extension_path(name).relative_to(self.root) for name in MODULES}
            targets = {name: Path(self._output_directory.name, paths[name].name) for name in paths}
            build_extensions.build_extensions(targets)
            build_data["force_include"] |= {str(targets[name]): str(paths[name]) for name in paths}
            build_data.update(pure_python=False, infer_tag=True)
