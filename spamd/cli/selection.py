"""The options that select stored labels, for `samples`, `forget` and `confirm`."""

import functools
import re
import time
from datetime import datetime
from typing import Any

import click

from spamd.cli.options import Command
from spamd.storage.selection import Selection

_AGE = re.compile(r"(\d{1,9}) ?([smhdw])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


class Timestamp(click.ParamType[float]):
    name = "time"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if age := _AGE.fullmatch(value):
            return time.time() - int(age[1]) * _UNIT_SECONDS[age[2]]
        try:
            return datetime.fromisoformat(value).timestamp()
        except ValueError, OverflowError:
            self.fail(
                f"{value!r}: expected a time such as 2026-03-31, '2026-03-31 14:00', 6h or 2d"
            )


def with_selection(command: Command) -> Command:
    """Add the options, and pass the command the `selection` that they make."""

    @click.option("--since", type=Timestamp(), help="Learned at or after this date, time or age.")
    @click.option("--until", type=Timestamp(), help="Learned before this.")
    @click.option(
        "--source",
        "origin",
        metavar="SOURCE",
        help="Read from this file or directory, or received by this command or protocol.",
    )
    @click.option("--user", metavar="NAME", help="Labelled by this user.")
    @click.option("--class", "class_name", metavar="CLASS", help="Of this class.")
    @click.option("--disputed", is_flag=True, help="Left out of the last fit, to be confirmed.")
    @click.option("--suspect", is_flag=True, help="Trained, but probably misfiled.")
    @functools.wraps(command)
    def run(*arguments: Any, **options: Any) -> None:
        criteria = {key: options.pop(key) for key in ("since", "until", "user", "class_name")}
        criteria["source"] = options.pop("origin")
        disputed, suspect = options.pop("disputed"), options.pop("suspect")
        if disputed or suspect:
            criteria["is_disputed"] = True
            criteria["is_correction"] = None if disputed and suspect else disputed
        if "" in criteria.values():  # an unset shell variable must not select everything
            raise click.UsageError("--source, --user and --class cannot be empty")
        criteria["class_name"] = criteria["class_name"] and criteria["class_name"].lower()
        command(*arguments, selection=Selection(**criteria), **options)

    return run


def format_local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(timestamp))
