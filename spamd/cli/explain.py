"""`spamd explain`: the tokens behind a verdict."""

import re
import sys
from collections import defaultdict
from contextlib import closing
from itertools import accumulate, islice

import click

from spamd.cli.classify import (
    format_json_line,
    format_probability,
    read_input_items,
    recipient_option,
    text_option,
)
from spamd.cli.options import with_config
from spamd.cli.reading import with_reader
from spamd.cli.selection import format_local_time
from spamd.cli.terminal import sanitize_text
from spamd.config.schema import Config
from spamd.errors import UserError
from spamd.features.zones import LAYOUT
from spamd.filter import Explanation, SenderMatch
from spamd.policy.offline_filter import OfflineFilter
from spamd.sources.reader import SourceReader
lazy from spamd.cli.history import format_verdict
lazy from spamd.pipeline.history_service import HistoryService

# Without --top, each class lists this fraction of its weight, within these numbers of tokens.
_LISTED_FRACTION = 0.6
_MIN_LISTED_COUNT, _MAX_LISTED_COUNT = 12, 40
_EXAMPLE_COUNT = 3

# A token that is one word of a field or the text, with or without a punctuation mark beside it.
_SINGLE_WORD = re.compile(r"([\w-]+:(?=.))?[^\w$]*+(\$?\w+)[^\w(]*+(?:\(last\))?")
_GROUP_BY_LABEL = {"subject": "in the subject", "link": "in links", "part": "in the MIME structure"}
_DKIM_DESCRIPTIONS = {
    None: "",
    "pass": "; the DKIM signature is valid",
    "fail": "; not applied, since there is no valid DKIM signature for that domain",
    "temperror": "; unsure, since the DKIM signature could not be checked",
}


@click.command()
@click.argument("path", required=False, metavar="(PATH | - | --text TEXT | --id ID)")
@click.option("--id", "row_id", metavar="ID", help="Explain this row of `spamd history`.")
@text_option
@recipient_option
@click.option(
    "--top", type=click.IntRange(0), help="Tokens shown per class.  [default: most of its weight]"
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every token.")
@with_config
@with_reader
def command(
    config: Config,
    reader: SourceReader,
    path: str | None,
    row_id: str | None,
    text: str | None,
    recipient: str,
    top: int | None,
    as_json: bool,
) -> None:
    """Show why a message gets its verdict.

    The weights are log odds. They add up to the score, which is the difference
    between two of the scores that `classify --json` gives.
    """
    if row_id is not None:
        if path is not None or text is not None:
            raise click.UsageError("--id goes with neither a PATH nor --text")
        _explain_row(config, row_id, recipient, top, as_json=as_json)
        return
    item, *extra_items = islice(read_input_items(reader, () if path is None else (path,), text), 2)
    if extra_items:
        raise UserError(f"{path} contains several messages; explain takes one")
    with closing(OfflineFilter(config, recipient)) as mail_filter:
        explanation = mail_filter.explain_item(item)
    if as_json:
        sys.stdout.buffer.write(
            format_json_line(item.name, explanation.outcome, **explanation.to_json())
        )
    else:
        _print_explanation(explanation, top)


def _explain_row(
    config: Config, row_id: str, recipient: str, top: int | None, *, as_json: bool
) -> None:
    with HistoryService(config) as service:
        row, explanation, is_original = service.explain_row(row_id, recipient)
    if as_json:
        fields = explanation.to_json() | {"original_model": is_original, "recorded": row.to_json()}
        sys.stdout.buffer.write(format_json_line(row.id, explanation.outcome, **fields))
        return
    click.echo(f"Recorded {format_verdict(row)} at {format_local_time(row.time)}")
    if is_original:
        click.echo("Explained with the model of that time.\n")
    else:
        click.echo(f"Explained with today's model: the model of that time, {row.model}, is gone.\n")
    _print_explanation(explanation, top)


def _print_explanation(explanation: Explanation, top: int | None) -> None:
    outcome, toward, against, score, prior, tokens, adjustment, correction_weight = explanation
    click.echo(f"Verdict  {outcome.verdict}, spam probability {format_probability(outcome)}")
    click.echo(f"Model    {outcome.model}{' (starter)' * outcome.starter}")
    if outcome.sender_match:
        click.echo(sanitize_text(f"Sender   {_describe_sender_match(outcome.sender_match)}"))
    if correction := outcome.correction:
        click.echo(
            f"Reason   correction {correction.id}: {correction.class_name}, by "
            f"{sanitize_text(correction.user) or 'the administrator'} at "
            f"{format_local_time(correction.learned)}, {correction.similarity:.0%} similar"
        )
    tokens = _merge_punctuation(tokens)
    if not tokens:
        click.echo("\nNone of its tokens is in the model's vocabulary.")
    for name, sign in (toward, 1), (against, -1):
        class_tokens = [(token, weight) for token, weight in tokens if weight * sign > 0]
        if not class_tokens:
            continue
        click.echo(f"\nToward {name}")
        count = _count_listed_tokens(class_tokens) if top is None else top
        for text, weight in [*class_tokens[:count], *_group_tokens(class_tokens[count:])]:
            click.echo(f"{weight:+10.3f}  {sanitize_text(text)}")
    click.echo(f"\n{prior:+10.3f}  prior")
    if adjustment:
        click.echo(f"{adjustment:+10.3f}  the recipient's adjustment")
    if correction:
        click.echo(f"{correction_weight:+10.3f}  the correction")
    click.echo(f"{score:+10.3f}  total: the log odds of {toward} against {against}")


def _describe_sender_match(match: SenderMatch) -> str:
    if match.reason == "correspondent":
        cause = f"{match.sender} is a correspondent of {match.scope}"
        cause += "" if match.dkim else ", and cites their message"
    else:
        cause = f"{match.sender} is {match.reason} by the entry {match.pattern} for {match.scope}"
    return cause + _DKIM_DESCRIPTIONS[match.dkim]


def _merge_punctuation(tokens: list[tuple[str, float]]) -> list[tuple[str, float]]:
    """Show `from:@example` and `from:example.` as part of `from:example`."""
    weights: defaultdict[str, float] = defaultdict(float)
    for token, weight in tokens:
        match = _SINGLE_WORD.fullmatch(token)
        weights["".join(match.groups("")) if match else token] += weight
    return sorted(weights.items(), key=lambda item: -abs(item[1]))


def _count_listed_tokens(tokens: list[tuple[str, float]]) -> int:
    totals = list(accumulate(abs(weight) for _, weight in tokens))
    count = 1 + sum(total < _LISTED_FRACTION * totals[-1] for total in totals)
    return min(max(count, _MIN_LISTED_COUNT), _MAX_LISTED_COUNT)


def _group_tokens(tokens: list[tuple[str, float]]) -> list[tuple[str, float]]:
    """Return a description and the total weight for each part of the message, heaviest first."""
    labels = {label for label, _ in LAYOUT if label}
    groups: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for token, weight in tokens:
        label, separator, _ = token.partition(":")
        if separator and label in labels:
            groups[_GROUP_BY_LABEL.get(label, "in the header")][token] = weight
        else:
            groups["word pairs in the text" if " " in token else "words in the text"][token] = (
                weight
            )
    lines = []
    for name, weights in groups.items():
        examples = ", ".join(islice(weights, _EXAMPLE_COUNT))
        examples += ", ..." * (len(weights) > _EXAMPLE_COUNT)
        lines.append((f"({len(weights):,} more {name}: {examples})", sum(weights.values())))
    return sorted(lines, key=lambda line: -abs(line[1]))
