"""`spamd check`"""

import contextlib
import os
import pwd

import click

from spamd.cli.options import with_source
from spamd.cli.serve import with_daemon_options
from spamd.cli.terminal import sanitize_text
from spamd.config.load import ConfigSource
from spamd.config.schema import SYSTEM_STATE
lazy from spamd.daemon.diagnosis import run_checks

_LEVEL_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command()
@with_daemon_options
@with_source
def command(source: ConfigSource, **flags: str | None) -> None:
    """Check the config, state, model, listeners and next hop for errors.

    It takes the same options as `serve`, and exits with 1 if it finds an error.
    """
    source = source.with_flags(flags)
    if os.geteuid() == 0 and source.load().state == SYSTEM_STATE:
        _switch_user("spamd-filter")  # root would pass every permission check
    error_count = 0
    for subject, (level, text) in run_checks(source.load()):
        click.echo(
            f"{click.style(f'{level:8}', _LEVEL_COLOURS[level])} {subject:9} {sanitize_text(text)}"
        )
        error_count += level == "error"
    raise SystemExit(1 if error_count else 0)


def _switch_user(name: str) -> None:
    with contextlib.suppress(KeyError):
        user = pwd.getpwnam(name)
        os.initgroups(name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
