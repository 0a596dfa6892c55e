"""What the commands that change labels do afterwards."""

import click

from spamd.training.schedule import get_stale_base
from spamd.training.service import TrainingService


def apply_changes(service: TrainingService) -> None:
    """Publish, unless a daemon does that, and report on any refit."""
    if validation := service.apply_changes():
        if validation.is_rejected:
            click.echo(f"Refit rejected: {validation}; check the corrections with `spamd samples`.")
        else:
            click.echo("The model was refitted.", err=True)
    elif not service.has_learner() and service.is_refit_due():
        click.echo("Enough corrections have accumulated for a refit; run `spamd train`.")


def apply_withdrawal(service: TrainingService) -> None:
    """Refit now, even beside a daemon, so that withdrawn labels have no effect on return."""
    if service.is_rebuild_due():
        service.rebuild_stale_base()
        service.publisher.publish()
    apply_changes(service)
    if get_stale_base(service.store):
        click.echo("The pinned model was fitted on those labels; `spamd train` refits it.")
