"""`spamd evaluate`: measure accuracy on held-out messages."""

import contextlib
import datetime
import itertools
import math
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from spamd.cli.options import with_config
from spamd.cli.progress import show_progress
from spamd.cli.reading import with_reader
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import CURRENT_MODEL, Config
from spamd.errors import UserError
from spamd.evaluation import formatting, splits, trials
from spamd.evaluation.online import DEFAULT_FEEDBACK, FEEDBACK_MODES, Feedback, OnlineSummary
from spamd.evaluation.report import render_report
from spamd.evaluation.simulated_site import evaluate_online
from spamd.evaluation.splits import Case, Split
from spamd.evaluation.summary import Ranking, Summary, summarize_predictions
from spamd.model import serialization
from spamd.model.errors import ModelError
from spamd.model.sample import Sample
from spamd.model.settings import PRESETS, ModelSettings, Preset
from spamd.sources.reader import SourceReader
from spamd.storage.digest import compute_message_digest
from spamd.training.service import TrainingService

_DEFAULT_FOLD_COUNT = 5
_DEFAULT_TEST_FRACTION = 0.3


class _SplitOptions(NamedTuple):
    """The command-line options that select the split method."""

    folds: int | None
    holdout: float | None
    repeats: int | None
    by_date: bool
    test: tuple[str, ...]
    seed: int
    online: bool

    def validate(self) -> None:
        if self.holdout is not None and not 0 < self.holdout < math.inf:
            raise click.UsageError(
                f"--holdout: invalid value {self.holdout:g}: "
                "expected a positive count, or a fraction such as 0.3"
            )
        is_random = self.repeats or (self.holdout and not self.by_date)
        if sum(map(bool, (self.folds, is_random, self.by_date, self.test, self.online))) > 1:
            raise click.UsageError(
                "choose one of --folds, --holdout, --by-date, --test and --online"
            )

    def build_splits(
        self, cases: list[Case], test_cases: list[Case]
    ) -> tuple[str, Iterable[Split]]:
        """Return a description of the method, and its splits."""
        test_size = self.holdout or _DEFAULT_TEST_FRACTION
        size_text = f"{test_size * 100:g}%" if test_size < 1 else f"{int(test_size):,}"
        if self.test:
            return "A given test set", splits.split_by_test_set(cases, test_cases)
        if self.by_date:
            return f"The latest {size_text} held out", splits.split_by_date(cases, test_size)
        if self.holdout or self.repeats:
            method = f"{size_text} held out at random, repeats {self.fit_count:,}, seed {self.seed}"
            return method, splits.split_randomly(cases, test_size, self.fit_count, self.seed)
        method = f"{self.fit_count}-fold cross-validation, seed {self.seed}"
        return method, splits.split_k_fold(cases, self.fit_count, self.seed)

    @property
    def fit_count(self) -> int:
        is_single_split = self.test or self.by_date or self.holdout
        return self.repeats or self.folds or (1 if is_single_split else _DEFAULT_FOLD_COUNT)


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option(
    "--folds",
    type=click.IntRange(2),
    help=f"Number of cross-validation folds.  [default: {_DEFAULT_FOLD_COUNT}]",
)
@click.option(
    "--holdout",
    type=float,
    metavar="SIZE",
    help="Hold out this many messages, or this fraction if below 1.",
)
@click.option("--repeats", type=click.IntRange(1), help="Number of random holdout splits.")
@click.option("--by-date", is_flag=True, help="Hold out the latest 30%, or the --holdout size.")
@click.option("--test", multiple=True, metavar="SOURCE", help="Test set. May be repeated.")
@click.option(
    "--online", is_flag=True, help="Replay the mail by date through a new site that is corrected."
)
@click.option(
    "--feedback",
    type=click.Choice(FEEDBACK_MODES),
    help="What --online labels: mistakes and unsure ham (errors), those and the first mail of "
    "each class (seeded), mistakes alone, or all mail."
    f"  [default: {DEFAULT_FEEDBACK}]",
)
@click.option("--seed", default=0, show_default=True, help="Seed for the random splits.")
@click.option(
    "--split-repeats", is_flag=True, help="Allow duplicates in both the training and test sets."
)
@click.option(
    "--preset", type=click.Choice(PRESETS), help="Model preset.  [default: the one in use]"
)
@click.option(
    "--worst",
    "worst_count",
    default=10,
    show_default=True,
    type=click.IntRange(0),
    help="Number of misclassified messages to list.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the metrics as JSON.")
@click.option(
    "--report",
    "report_path",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.html",
    help="Also write an HTML report with charts.",
)
@with_config
@with_reader
def command(
    config: Config,
    reader: SourceReader,
    sources: tuple[str, ...],
    feedback: Feedback | None,
    split_repeats: bool,
    preset: Preset | None,
    worst_count: int,
    as_json: bool,
    report_path: Path | None,
    **split_arguments: Any,
) -> None:
    """Measure accuracy on held-out messages from the sources, or else from the stored samples.

    Only --online uses the starter model. The stored samples and the served model do not change.
    """
    options = _SplitOptions(**split_arguments)
    options.validate()
    if feedback and not options.online:
        raise click.UsageError("--feedback requires --online")
    if options.online and (report_path or split_repeats):
        option = "--report" if report_path else "--split-repeats"
        raise click.UsageError(f"{option} does not apply to --online")
    if report_path and not report_path.parent.is_dir():
        raise UserError(f"--report: no directory {report_path.parent}")
    with TrainingService(config) as service:
        settings = service.resolve_settings(preset)
        stored_samples = () if sources else service.read_samples(settings)
        cases = [
            Case(name, digest, sample, learned_time)
            for name, digest, learned_time, sample in stored_samples
        ]
    cases += _read_cases(reader, sources)
    test_cases = _read_cases(reader, options.test)
    if split_repeats:
        cases = [case._replace(group_key=index) for index, case in enumerate(cases)]
    classes = _collect_classes(cases, test_cases)
    if options.online:
        result = _run_online_evaluation(cases, settings, config, feedback or DEFAULT_FEEDBACK)
        if as_json:
            click.echo(msgspec.json.encode(result))
        else:
            _print_online_summary(result)
        return

    method, all_splits = options.build_splits(cases, test_cases)
    remaining_splits = iter(all_splits)
    first_split = next(remaining_splits)
    with show_progress("Evaluating") as on_progress:
        predictions = trials.predict_splits(
            itertools.chain([first_split], remaining_splits),
            classes,
            settings,
            lambda fit_count: on_progress and on_progress(fit_count, options.fit_count),
        )
    summary = summarize_predictions(predictions, settings, method, worst_count)
    if as_json:
        click.echo(msgspec.json.encode(summary))
    else:
        _print_summary(summary)
    if report_path:
        curve = trials.compute_learning_curve(first_split, classes, settings, options.seed)
        ranking = Ranking.from_predictions(predictions, summary.unwanted)
        now = datetime.datetime.now().astimezone()
        page = render_report(summary, ranking, curve, now, _read_served_model_id(config))
        report_path.write_text(page, "utf-8")
        click.echo(sanitize_text(f"Wrote {report_path}"), err=True)


def _read_cases(reader: SourceReader, sources: tuple[str, ...]) -> list[Case]:
    return [
        Case(
            sanitize_text(item.name),
            compute_message_digest(item.content),
            Sample(item.parse_document(), item.label),
        )
        for item in reader.read_labelled(sources)
    ]


def _collect_classes(cases: list[Case], test_cases: list[Case]) -> list[str]:
    classes = sorted({case.sample.label for case in cases})
    if not classes:
        raise UserError("the store has no samples; specify sources, as in ham=PATH spam=PATH")
    if len(classes) < 2:
        raise UserError(f"evaluation requires at least two classes, but found only {classes[0]}")
    if unknown_classes := sorted({case.sample.label for case in test_cases} - set(classes)):
        raise UserError(f"--test: class {unknown_classes[0]} is not in the training set")
    return classes


def _read_served_model_id(config: Config) -> str | None:
    with contextlib.suppress(OSError, ModelError):  # the evaluation does not need this model
        return serialization.read_model(config.state / CURRENT_MODEL).id
    return None


def _run_online_evaluation(
    cases: list[Case], settings: ModelSettings, config: Config, feedback: Feedback
) -> OnlineSummary:
    # Unwind on SIGTERM too, since the temporary store holds the text of mail.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with show_progress("Replaying") as on_progress:
        return evaluate_online(cases, settings, config.learning, feedback, on_progress)


def _print_online_summary(summary: OnlineSummary) -> None:
    click.echo(formatting.format_online_description(summary))
    _print_table(formatting.format_online_periods(summary))
    rates = formatting.format_online_rates(summary.total)
    _print_table(rates)
    if any(rate.endswith(formatting.IMPRECISE_MARK) for _, rate in rates):
        click.echo(f"\n{formatting.IMPRECISE_NOTE}")


def _print_summary(summary: Summary) -> None:
    click.echo(formatting.format_description(summary))
    _print_table(formatting.format_confusion_matrix(summary))
    _print_table(formatting.format_key_metrics(summary))
    if summary.imprecise:
        click.echo(f"\n{formatting.IMPRECISE_NOTE}")
    if rows := formatting.format_misclassifications(summary):
        header, *lines = _format_table(
            [["Worst misclassifications", "label", "verdict", "P(label)"], *(x[:4] for x in rows)]
        )
        click.echo(f"\n{header}")
        for line, (*_, sender, subject) in zip(lines, rows, strict=True):
            click.echo(line)
            if description := ": ".join(filter(None, (sender, subject))):
                click.echo(f"    {sanitize_text(description)}")


def _print_table(rows: list[list[str]]) -> None:
    click.echo("\n".join(["", *_format_table(rows)]))


def _format_table(rows: list[list[str]]) -> list[str]:
    """Align the columns, with each IMPRECISE_MARK to the right of its column's digits."""
    rows = [
        [title, *(x if x.endswith(formatting.IMPRECISE_MARK) else f"{x} " for x in cells)]
        for title, *cells in rows
    ]
    title_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (
        "  ".join([title.ljust(title_width), *map(str.rjust, cells, widths, strict=True)])
        for title, *cells in rows
    )
    return [sanitize_text(line.rstrip()) for line in lines]
