"""Build a Config from the file and the flags. Every error names the key and gives a hint."""

import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

import msgspec
from msgspec.structs import fields, replace

from spamd.config.schema import SYSTEM_CONFIG, Config, ListenerConfig
from spamd.config.values import Address, Destination, Network, Seconds, Size, resolve_path
from spamd.errors import UserError
lazy from spamd.config.document import read_yaml

_BOOLEAN_ALIASES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_NULL_VALUES = ("", "~", "null")
_TYPE_DESCRIPTIONS = {
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "str": "a single value",
    "array": "a list",
    "object": '"name: value" pairs',
}


@dataclass(frozen=True)
class ConfigSource:
    """The config file and the flags that override it, kept so that the daemon can reload."""

    file: Path | None = None
    flags: Mapping[str, object] = field(default_factory=dict)

    def with_flags(self, flags: Mapping[str, object]) -> ConfigSource:
        overrides = {name: value for name, value in flags.items() if value is not None}
        return ConfigSource(self.file, {**self.flags, **overrides})

    def load(self) -> Config:
        config = Config()
        if file := self.file or (SYSTEM_CONFIG if SYSTEM_CONFIG.exists() else None):
            config = _Parser(f"{file}: ", file.parent).parse_section(Config, read_yaml(file), "")
        field_types = {info.name: info.type for info in fields(Config)}
        flag_parser = _Parser("--", Path())
        for name, raw_value in self.flags.items():
            value = flag_parser.parse_value(field_types[name], raw_value, name.replace("_", "-"))
            if isinstance(value, ListenerConfig) and (listener := getattr(config, name)):
                value = replace(listener, listen=value.listen)
            config = replace(config, **{name: value})
        return config


def encode_config(config: Config) -> bytes:
    """Serialize a config for a worker process."""
    return msgspec.json.encode(config, enc_hook=str)


def decode_config(encoded: bytes) -> Config:
    return msgspec.json.decode(encoded, type=Config, dec_hook=_Parser("", Path()).parse_scalar)


@dataclass(frozen=True)
class _Parser:
    error_prefix: str
    base_directory: Path  # for relative paths

    def build_error(self, key: str, message: str) -> UserError:
        return UserError(self.error_prefix + (f"{key}: {message}" if key else message))

    def parse_section(self, section_type: Any, raw_section: object, key: str) -> Any:
        schema = {info.name: info for info in fields(section_type)}
        if "listen" in schema and not isinstance(raw_section, dict):
            raw_section = {"listen": raw_section}
        if not isinstance(raw_section := raw_section or {}, dict):
            example = next(iter(schema))
            message = f'expected settings such as "{example}: ...", not {raw_section!r}'
            raise self.build_error(key, message)
        values = {}
        for raw_name, raw_value in raw_section.items():
            name = raw_name.replace("-", "_")
            full_key = f"{key}.{name}".lstrip(".")
            if name not in schema:
                raise self.build_error(full_key, f"unknown key; {_suggest_key(name, list(schema))}")
            if name in values:
                raise self.build_error(full_key, "is set twice; keep one")
            if raw_value not in _NULL_VALUES:
                values[name] = self.parse_value(schema[name].type, raw_value, full_key)
        for name, info in schema.items():
            if info.required and name not in values:
                raise self.build_error(key, f'"{name}" is missing; add it')
        try:
            return section_type(**values)
        except ValueError as error:
            raise self.build_error(key, str(error)) from None

    def parse_value(self, annotation: Any, raw_value: object, key: str) -> Any:
        types = _list_member_types(annotation)
        if isinstance(types[0], type) and issubclass(types[0], msgspec.Struct):
            return self.parse_section(types[0], raw_value, key)
        choices = [
            choice
            for member in types
            if typing.get_origin(member) is typing.Literal
            for choice in member.__args__
        ]
        if isinstance(raw_value, str):
            if typing.get_origin(types[0]) in (tuple, list, frozenset):
                raw_value = [item.strip() for item in raw_value.split(",")]
            elif bool in types:
                raw_value = _BOOLEAN_ALIASES.get(raw_value.lower(), raw_value)
            elif choices:
                raw_value = raw_value.lower()
        try:
            return msgspec.convert(raw_value, annotation, strict=False, dec_hook=self.parse_scalar)
        except msgspec.ValidationError as error:
            message = str(error).partition(" - at `$")[0]
            if choices or message.startswith("Expected"):
                expected = " or ".join(map(str, choices)) or _describe_expected_type(message)
                message = f"invalid value {raw_value!r}: expected {expected}"
            raise self.build_error(key, message) from None

    def parse_scalar(self, scalar_type: Any, raw_value: object) -> object:
        """Parse a type that msgspec does not support. This is its dec_hook."""
        if not isinstance(raw_value, str):
            raise ValueError(f"invalid value {raw_value!r}: expected a single value")
        if scalar_type is Path:
            return resolve_path(raw_value, self.base_directory)
        if scalar_type in (Address, Destination):
            return scalar_type(raw_value, self.base_directory)
        return {Size: Size.parse, Seconds: Seconds.parse, Network: Network}[scalar_type](raw_value)


def _list_member_types(annotation: Any) -> list[Any]:
    """Flatten the aliases and unions in annotation, and drop its constraints."""
    if isinstance(annotation, typing.TypeAliasType):
        return _list_member_types(annotation.__value__)
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return _list_member_types(annotation.__origin__)
    if origin is typing.Union:
        return [member for part in annotation.__args__ for member in _list_member_types(part)]
    return [annotation]


def _describe_expected_type(message: str) -> str:
    """Convert msgspec's "Expected `int` >= 1" to "an integer >= 1"."""
    expected = message.removeprefix("Expected ").partition(", got")[0].replace(" | null", "")
    for type_name, description in _TYPE_DESCRIPTIONS.items():
        expected = expected.replace(f"`{type_name}`", description)
    return expected


def _suggest_key(name: str, valid_keys: list[str]) -> str:
    matches = get_close_matches(name, valid_keys, n=1)
    return f'did you mean "{matches[0]}"?' if matches else f"valid keys are {', '.join(valid_keys)}"
