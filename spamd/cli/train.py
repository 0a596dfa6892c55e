"""`spamd train`"""

import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import click

from spamd.cli.options import with_config
from spamd.cli.progress import show_progress
from spamd.cli.reading import print_report, resolve_item_names, with_reader
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.model import starter
from spamd.model.settings import PRESETS, Preset
from spamd.policy.correspondents import parse_sent_copy
from spamd.policy.sender_service import SenderService
from spamd.sources.reader import SourceReader
from spamd.sources.recency import DEFAULT_MAX_AGE_DAYS, AccountLimits
from spamd.sources.report import Location
from spamd.storage import model_registry
from spamd.storage.change_summary import ChangeSummary
from spamd.storage.correspondents import SentMessage
from spamd.storage.imap_positions import read_positions
from spamd.storage.labels import count_labels
from spamd.storage.model_registry import ModelVersion
from spamd.storage.selection import DISPUTED, SUSPECT
from spamd.training.class_guard import ClassChangeError
from spamd.training.fitting import MIN_CLASS_SIZE
from spamd.training.service import TrainingService


@click.command("train")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option(
    "--preset", type=click.Choice(PRESETS), help="The kind of model. The site remembers it."
)
@click.option("--dry-run", is_flag=True, help="List what would be learned, and store nothing.")
@click.option("--force", is_flag=True, help="Allow one class, or a large change of classes.")
@click.option(
    "--max-per-account",
    type=click.IntRange(0),
    metavar="COUNT",
    help="Take the newest COUNT messages of each class from an account; 0 for all.",
)
@click.option(
    "--max-age",
    type=click.IntRange(0, 36500),
    metavar="DAYS",
    help=f"Take the last DAYS of mail; 0 for all.  [default: {DEFAULT_MAX_AGE_DAYS} in a tree]",
)
@click.option(
    "--password-file",
    "password_files",
    type=click.Path(dir_okay=False, path_type=Path),
    multiple=True,
    help="The IMAP password. Give it once, or once for each URL.  [default: prompt]",
)
@click.option(
    "--ca-file", type=click.Path(dir_okay=False, path_type=Path), help="The IMAP server's CA."
)
@click.option("--refetch", is_flag=True, help="Also fetch the IMAP messages of earlier runs.")
@with_config
@with_reader
def command(
    config: Config,
    reader: SourceReader,
    sources: list[str],
    preset: Preset | None,
    dry_run: bool,
    force: bool,
    max_per_account: int | None,
    max_age: int | None,
    password_files: tuple[Path, ...],
    ca_file: Path | None,
    refetch: bool,
) -> None:
    """Add or relabel these messages, refit on all samples, and publish the model.

    SOURCE is CLASS=PATH, a directory whose subdirectories are named for classes, an account, a
    tree of accounts, imaps://USER@HOST[:PORT], or a labelled table. PATH is a message, a
    directory of messages, a Maildir or an mbox.
    """
    if dry_run and not sources:
        raise click.UsageError("--dry-run needs a SOURCE")
    url_count = sum(source.lower().startswith("imaps://") for source in sources)
    reader.options.limits = AccountLimits(max_per_account, max_age)
    reader.options.ca_file = ca_file
    if password_files:
        passwords = _read_passwords(password_files, url_count)
        reader.options.get_password = lambda _: next(passwords)
    with TrainingService(config) as service:
        if url_count and not refetch:
            reader.options.known_positions = read_positions(service.store)
        if dry_run:
            _print_plan(reader, sources)
            return
        if sources:
            sent_messages: list[SentMessage | None] = []
            reader.set_sent_handler(lambda *sent: sent_messages.append(parse_sent_copy(*sent)))
            click.echo(f"Samples: {_add_sources(service, reader, sources, force)}")
            _record_correspondents(config, list(filter(None, sent_messages)))
        elif not service.count_samples():
            raise UserError("there are no samples yet; name some, as in ham=Inbox spam=Junk")
        previous = model_registry.get_base(service.store)
        with show_progress("Fitting") as progress:
            version = service.refitter.train(service.resolve_settings(preset), progress)
        model_id = service.publisher.publish()
        disputed_count, _ = count_labels(service.store, DISPUTED)
        suspect_count, _ = count_labels(service.store, SUSPECT)
    counts = ", ".join(f"{name}: {count:,}" for name, count in version.samples.items())
    click.echo(f"Published model {model_id} ({version.settings.preset}; {counts})")
    _print_comparison(version, previous)
    if disputed_count:
        click.echo(f"Disputed labels left out: {disputed_count:,}; see `spamd samples --disputed`.")
    if suspect_count:
        click.echo(f"Probably misfiled: {suspect_count:,}; see `spamd samples --suspect`.")
    if version.id == starter.load_starter().id:
        click.echo(
            f"The starter model stays in use until there are {MIN_CLASS_SIZE} samples each of ham "
            "and spam. Until then, a sample applies only to its near copies."
        )
    elif len(version.samples) < 2:
        click.echo("A model needs at least two classes; train another.")
    elif not any(map(config.model.is_unwanted, version.samples)):
        click.echo("No class counts as unwanted; model.unwanted in the config names them.")


def _read_passwords(paths: tuple[Path, ...], url_count: int) -> Iterator[str]:
    """Return the password for each IMAP URL: the first line of its file."""
    if len(paths) not in (1, url_count):
        raise click.UsageError(
            f"--password-file is given {len(paths)} times for {url_count} IMAP URLs: "
            "expected once, or once for each"
        )
    return cycle([path.read_text("utf-8-sig", "replace").partition("\n")[0] for path in paths])


def _add_sources(
    service: TrainingService, reader: SourceReader, sources: list[str], force: bool
) -> ChangeSummary:
    items = resolve_item_names(reader.read_labelled(sources))
    try:
        return service.add(items, reader.list_imap_positions(), check_classes=not force)
    except ClassChangeError as error:
        print_report(reader.report)
        raise UserError(
            f"{error} Name all classes in one command, as in `spamd train ham=Inbox spam=Junk`, "
            f"or, if this is intended, run `spamd train --force "
            f"{shlex.join(sys.argv[2:])}`"
        ) from None


def _record_correspondents(config: Config, messages: list[SentMessage]) -> None:
    if messages:
        with SenderService(config) as service:
            count = service.record_correspondents(messages)
        click.echo(f"Correspondents from Sent mailboxes: {count:,}")


def _print_plan(reader: SourceReader, sources: list[str]) -> None:
    """Print the samples and the skipped input of each mailbox."""
    report = reader.report
    class_counts: defaultdict[Location, Counter[str]] = defaultdict(Counter)
    for item in reader.read_labelled(sources):
        class_counts[report.location][item.label] += 1
    previous_account = ""
    for location in sorted({*class_counts, *report.skips_by_location}):
        if location.account != previous_account:
            click.echo(sanitize_text(previous_account := location.account))
        prefix = f"{'  ' if location.account else ''}{location.mailbox}: "
        for label, count in sorted(class_counts[location].items()):
            click.echo(sanitize_text(f"{prefix}{count:,} {label}"))
        for reason, count in report.skips_by_location[location].items():
            click.echo(sanitize_text(f"{prefix}skipped {count:,}: {reason}"))
    totals = sorted(sum(class_counts.values(), Counter[str]()).items())
    summary = ", ".join(f"{count:,} {label}" for label, count in totals) or "no messages"
    click.echo(f"Would learn {summary}. Nothing was stored.")


def _print_comparison(version: ModelVersion, previous: ModelVersion | None) -> None:
    if not (version.metrics or (previous and previous.metrics)):
        return
    click.echo(f"{'Held-out':<12}{'samples':>9}{'error':>9}{'1-AUC':>9}{'log loss':>10}")
    for title, each in [("this model", version), ("last model", previous)]:
        if each and (metrics := each.metrics):
            click.echo(
                f"{title:<12}{metrics.count:>9,}{metrics.error:>9.2%}{metrics.rank_error:>9.3%}"
                f"{metrics.log_loss:>10.4f}"
            )
