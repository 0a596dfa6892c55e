"""The `spamd` command. Each subcommand is `command` in the module of its name."""

import gc
import importlib
import os
import sys

import click

from spamd.cli.terminal import sanitize_text
from spamd.errors import UserError
from spamd.model.errors import ModelError

# The summaries are defined here so that `--help` imports none of the commands.
COMMANDS = {
    "serve": "Run the filter.",
    "check": "Check the installation for errors.",
    "train": "Add labelled messages, refit and publish the model.",
    "learn": "Correct a verdict.",
    "forget": "Remove messages from the training data.",
    "samples": "List the stored samples.",
    "confirm": "Apply users' corrections to everyone.",
    "users": "List, suspend, resume or erase users.",
    "senders": "Allow or block senders.",
    "classify": "Classify messages or a text.",
    "explain": "Show why a message gets its verdict.",
    "history": "Search the message history.",
    "evaluate": "Measure accuracy on held-out messages.",
    "model": "Show, list, roll back, export or import models.",
    "console": "Manage the accounts of the web console.",
    "copy": "Copy the store into PostgreSQL.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Imports create no garbage, and collecting now and at exit costs 10% of a short run.
        gc.disable()
        command: click.Command = importlib.import_module(f"spamd.cli.{cmd_name}").command
        gc.freeze()
        gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(COMMANDS.items())


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spamd")
def spamd() -> None:
    """A streaming naive Bayes mail filter."""


def main() -> None:
    # The arrays are small: BLAS threads would only cost CPU, and they do not survive a fork.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc keeps freed memory up to twice the largest block that it has seen freed. Without this
    # allocation, each large message or batch would incur new page faults.
    bytes(6 * 1024**2)
    gc.set_threshold(20_000)  # parsing HTML allocates thousands of objects, and no cycles
    try:
        spamd(prog_name="spamd")
    except (UserError, ModelError, OSError) as error:
        sys.exit(f"spamd: {sanitize_text(_describe_error(error))}")


def _describe_error(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.filename):
        return str(error)
    hint = "; use sudo, or join its group" if isinstance(error, PermissionError) else ""
    return f"{error.filename}: {error.strerror}{hint}"
