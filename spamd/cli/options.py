"""The options that every command takes."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from spamd.config.load import ConfigSource

type Command = Callable[..., Any]


def with_source(command: Command) -> Command:
    """Add --state and --config, and pass the command the resulting ConfigSource."""

    @click.option(
        "--state", metavar="DIR", help="The state directory, with the samples and the model."
    )
    @click.option(
        "--config",
        metavar="FILE",
        type=click.Path(path_type=Path),
        help="The config file.  [default: /etc/spamd-filter/config.yaml, if it exists]",
    )
    @functools.wraps(command)
    def wrapper(state: str | None, config: Path | None, **options: Any) -> Any:
        return command(ConfigSource(config).with_flags({"state": state}), **options)

    return wrapper


def with_config(command: Command) -> Command:
    """Add --state and --config, and pass the command the resulting Config."""

    @with_source
    @functools.wraps(command)
    def wrapper(source: ConfigSource, **options: Any) -> Any:
        return command(source.load(), **options)

    return wrapper
