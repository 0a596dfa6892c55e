"""`spamd model`"""

import json
import os
from pathlib import Path

import click
import msgspec

from spamd.cli.options import with_config
from spamd.cli.selection import format_local_time
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.filter import Filter
from spamd.model import serialization
from spamd.storage import model_registry
from spamd.storage.labels import count_labels
from spamd.storage.selection import Selection
from spamd.training.service import TrainingService

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("model")
def command() -> None:
    """Show, list, roll back, export or import models."""


@command.command()
@click.option(
    "--top", default=15, show_default=True, type=click.IntRange(0), help="Tokens per class."
)
@json_option
@with_config
def show(config: Config, top: int, as_json: bool) -> None:
    """Show the served model: its classes, samples, thresholds and top tokens."""
    served = Filter.for_site(config.state, config.model)
    model, policy = served.model, served.policy
    description = served.describe_model(top)
    if as_json:
        click.echo(json.dumps(description))
        return
    click.echo(f"Model       {model.id}{' (the starter model)' * model.uses_starter}")
    if model.created:
        click.echo(f"Published   {format_local_time(model.created)}")
    click.echo(f"Preset      {description['preset']}")
    click.echo(
        f"Thresholds  unwanted from a probability of {policy.spam_threshold:.4g}, "
        f"wanted up to {policy.ham_threshold:.4g}"
    )
    if corrections := model.corrections:
        click.echo(
            f"Corrections {corrections.site_count:,} for everyone, "
            f"{len(corrections) - corrections.site_count:,} personal"
        )
    if model.held_out:
        click.echo(f"Held-out    {model.held_out.error:.2%} error on {model.held_out.count:,}")
    for label, count in description["samples"].items():
        click.echo(
            f"\n{label}{' (unwanted)' * (label in description['unwanted'])}: {count:,} samples"
        )
        for token, weight in description["top_tokens"].get(label, ()):
            click.echo(f"  {weight:10.6g}  {sanitize_text(token)}")


@command.command("list")
@json_option
@with_config
def list_models(config: Config, as_json: bool) -> None:
    """List the fitted models that are kept, newest first. * marks the one in use."""
    with TrainingService(config) as service:
        metadata = service.store.read_metadata()
        for version in reversed(model_registry.list_versions(service.store)):
            is_in_use = version.number == metadata.base
            if as_json:
                stored = msgspec.to_builtins(version)
                keys = ("id", "created", "cause", "samples", "figures")
                status = {"in_use": is_in_use, "held": is_in_use and metadata.is_pinned}
                click.echo(json.dumps({key: stored[key] for key in keys} | status))
                continue
            error = f", {version.metrics.error:.2%} held-out error" if version.metrics else ""
            click.echo(
                f"{'*' if is_in_use else ' '} {version.id}  {format_local_time(version.created)}  "
                f"{version.cause:<7}  {sum(version.samples.values()):,} samples{error}"
            )
        if not as_json:
            _print_status(service)


@command.command()
@click.argument("model_id", metavar="[ID]", required=False)
@with_config
def rollback(config: Config, model_id: str | None) -> None:
    """Go back to the fitted model before the one in use, or to the one with this ID."""
    with TrainingService(config) as service:
        version = model_registry.find_version(service.store, model_id)
        service.refitter.roll_back(version)
        service.publisher.publish()
        click.echo(f"Rolled back to model {version.id} of {format_local_time(version.created)}")
        _print_status(service)


@command.command()
@click.argument("target", metavar="FILE", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--id", "model_id", metavar="ID", help="A kept model, in place of the served one.")
@with_config
def export(config: Config, target: str, model_id: str | None) -> None:
    """Write the served model to FILE, or to standard output for -, without personal corrections."""
    if model_id:
        with TrainingService(config) as service:
            model = service.refitter.load_version(
                model_registry.find_version(service.store, model_id)
            )
    else:
        model = Filter.for_site(config.state).model
    model = model.remove_personal_data()
    os.umask(0o077)  # it holds words from the site's mail
    with click.open_file(target, "wb") as output:
        output.write(serialization.encode_model(model))
    click.echo(f"Exported model {model.id}", err=target == "-")


@command.command("import")
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@with_config
def import_model(config: Config, path: Path) -> None:
    """Serve the model in FILE, with the site's corrections, until the next `spamd train`."""
    model = serialization.read_model(path)
    with TrainingService(config) as service:
        service.refitter.import_model(model)
        click.echo(f"Published model {service.publisher.publish()}")
        _print_status(service)


def _print_status(service: TrainingService) -> None:
    if not (base := model_registry.get_base(service.store)):
        click.echo("No model has been fitted yet: the starter model is in use.")
    if service.store.read_metadata().is_pinned:
        click.echo("The model is pinned: nothing refits it until the next `spamd train`.")
    later = Selection(is_correction=True, after=base.through if base else None)
    count, oldest_time = count_labels(service.store, later)
    if oldest_time:
        click.echo(
            f"Later corrections, which apply to their near copies: {count:,}; "
            f"see `spamd samples --since '{format_local_time(oldest_time)}'`."
        )
