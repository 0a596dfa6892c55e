"""Read a YAML file into dicts, lists and strings."""

from pathlib import Path
from typing import Any

import yaml

from spamd.errors import UserError


class _StringLoader(yaml.BaseLoader):
    """Load every scalar as a string. YAML's own rules would parse `::1` and `0660` as numbers."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            name = self.construct_scalar(key).lower()
            if name in mapping:
                problem = f'"{name}" is set twice; keep one'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            mapping[name] = self.construct_object(value, deep=True)
        return mapping


def read_yaml(path: Path) -> object:
    try:
        return yaml.load(path.read_bytes(), _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; use spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
            hint += "; the file has no-break spaces, so replace them with ASCII spaces"
        raise UserError(f"{path}: {line}{error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"{path}: invalid character at {error.position}; save it as UTF-8"
        ) from None
