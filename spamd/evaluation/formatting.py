"""Format the metrics of an evaluation as table rows, for the terminal and the HTML report."""

from spamd.evaluation.online import SEED_COUNT, OnlineCounts, OnlineSummary
from spamd.evaluation.summary import MIN_SUPPORT, Summary
from spamd.model.verdict import UNSURE

IMPRECISE_MARK = "*"
IMPRECISE_NOTE = (
    f"{IMPRECISE_MARK} Fewer than {MIN_SUPPORT} messages decide this figure, "
    "so it may differ widely on other mail."
)

_MAX_NAMED_COLUMNS = 6
_FEEDBACK_DESCRIPTIONS = {
    "errors": "mistakes and unsure ham",
    "seeded": f"mistakes, unsure ham and the first {SEED_COUNT} messages of each class",
    "mistakes": "mistakes",
    "all": "all messages",
}


def format_percent(rate: float | None, *, is_imprecise: bool = False) -> str:
    if rate is None:
        return "-"
    text = f"{rate:.2%}" if rate >= 0.001 or not rate else f"{rate:.3%}"
    return text + IMPRECISE_MARK if is_imprecise else text


def format_description(summary: Summary) -> str:
    return f"{summary.method}; {summary.tested:,} tested; preset {summary.preset}."


def format_key_metrics(summary: Summary) -> list[list[str]]:
    """Return a row of title and percentage for each key metric that is defined."""
    metrics: list[tuple[str, str, float | None]] = [
        ("Spam caught", "spam_caught", summary.spam_caught),
        ("Ham flagged", "ham_flagged", summary.ham_flagged),
        ("Unsure", "unsure", summary.unsure),
        ("Top-1 error rate", "error", summary.error),
        ("1-AUC", "one_minus_auc", summary.one_minus_auc),
        *(
            (
                f"Spam missed at {float(rate) * 100:g}% of ham flagged",
                f"spam_missed_at.{rate}",
                miss_rate,
            )
            for rate, miss_rate in summary.spam_missed_at.items()
        ),
        ("Calibration error", "calibration_error", summary.calibration_error),
    ]
    return [
        [title, format_percent(rate, is_imprecise=key in summary.imprecise)]
        for title, key, rate in metrics
        if rate is not None
    ]


def format_misclassifications(summary: Summary) -> list[list[str]]:
    """Return the source, label, verdict, P(label), sender and subject of `summary.worst`."""
    return [
        [
            error.source,
            error.label,
            error.verdict,
            format_percent(error.probability),
            error.sender,
            error.subject,
        ]
        for error in summary.worst
    ]


def format_confusion_matrix(summary: Summary) -> list[list[str]]:
    """Return the confusion matrix, with precision and recall, as a header row and data rows.

    With more than _MAX_NAMED_COLUMNS classes the columns are numbered, to keep them narrow.
    """
    labels = list(summary.classes)
    is_numbered = len(labels) > _MAX_NAMED_COLUMNS
    headers = [str(number) if is_numbered else label for number, label in enumerate(labels, 1)]
    table = [["label \\ verdict", *headers, UNSURE, "precision", "recall"]]
    for header, (label, metrics) in zip(headers, summary.classes.items(), strict=True):
        counts = [f"{count:,}" for count in summary.confusion[label].values()]
        rates = [
            format_percent(rate, is_imprecise=f"classes.{label}.{key}" in summary.imprecise)
            for key, rate in [("precision", metrics.precision), ("recall", metrics.recall)]
        ]
        table.append([f"{header:>2} {label}" if is_numbered else label, *counts, *rates])
    return table


def format_online_description(summary: OnlineSummary) -> str:
    undated_text = f", {summary.undated:,} without a date left out" if summary.undated else ""
    return (
        f"A new site, in date order; {summary.tested:,} tested{undated_text}; "
        f"{_FEEDBACK_DESCRIPTIONS[summary.feedback]} labelled.\n"
        f"Scored by the starter: {summary.scored_by_starter:,}. "
        f"Refits: {summary.refits:,} published, {summary.rejected_refits:,} rejected."
    )


def format_online_periods(summary: OnlineSummary) -> list[list[str]]:
    """Return a header row, a row of counts for each period, and the totals."""

    def format_row(title: str, counts: OnlineCounts) -> list[str]:
        mistake_counts = counts.flagged_ham, counts.missed_spam
        values = counts.ham, counts.spam, *mistake_counts, counts.unsure_ham, counts.learned
        return [title, *(f"{value:,}" for value in values)]

    return [
        ["from", "ham", "spam", "flagged ham", "missed spam", "unsure ham", "labels"],
        *(format_row(str(period.start), period.counts) for period in summary.periods),
        format_row("total", summary.total),
    ]


def format_online_rates(counts: OnlineCounts) -> list[list[str]]:
    return [
        [title, format_percent(count / total, is_imprecise=min(count, total - count) < MIN_SUPPORT)]
        for title, count, total in [
            ("Ham flagged", counts.flagged_ham, counts.ham),
            ("Spam missed", counts.missed_spam, counts.spam),
            ("Mistakes", counts.mistakes, counts.ham + counts.spam),
        ]
    ]
