"""Render an evaluation as one HTML page, with no scripts or external resources."""

import datetime
import math

import numpy as np
lazy import jinja2

from spamd.evaluation.chart import Axis, Chart, compute_log_ticks
from spamd.evaluation.formatting import (
    IMPRECISE_NOTE,
    format_confusion_matrix,
    format_description,
    format_key_metrics,
    format_misclassifications,
    format_percent,
)
from spamd.evaluation.summary import Ranking, Summary
from spamd.model.holdout_metrics import HoldoutMetrics

_UNIT_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)
_HISTOGRAM_BIN_COUNT = 40
_SERIES_CSS_CLASSES = ("primary", "secondary")


def render_report(
    summary: Summary,
    ranking: Ranking,
    learning_curve: list[tuple[int, HoldoutMetrics]],
    created: datetime.datetime,
    served_model_id: str | None,
) -> str:
    """`served_model_id` is that of the site's current model, or None if it has none."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spamd.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        created=created,
        served_model_id=served_model_id,
        tested_model_ids=summary.models,
        imprecise_note=IMPRECISE_NOTE if summary.imprecise else None,
        description=format_description(summary),
        key_metrics=format_key_metrics(summary),
        confusion_matrix=format_confusion_matrix(summary),
        roc_chart=build_roc_chart(ranking, summary),
        histogram=build_histogram(ranking),
        calibration_chart=_build_calibration_chart(summary, ranking),
        learning_chart=_build_learning_chart(summary, learning_curve),
        misclassifications=format_misclassifications(summary),
    )


def build_roc_chart(ranking: Ranking, summary: Summary | None = None) -> Chart:
    """With `summary`, the chart marks its operating point."""
    positives = np.sort(ranking.log_odds[ranking.is_positive])
    negatives = np.sort(ranking.log_odds[~ranking.is_positive])[::-1]
    # A threshold just above negatives[n] gives n false positives.
    recalls = 1 - positives.searchsorted(negatives, "right") / len(positives)
    y_min = next(bound for bound in (0.9, 0.5, 0) if bound <= recalls[len(recalls) // 10_000])
    if ranking.is_binary:
        x_title, y_title = "ham flagged", "spam caught"
    else:
        x_title, y_title = "false positive rate", "true positive rate"
    x_ticks = compute_log_ticks(max(0.5 / len(negatives), 1e-4), 1)
    chart = Chart(
        Axis(x_title, x_ticks, is_percent=True, is_log=True),
        Axis(y_title, [y_min + (1 - y_min) * tick for tick in _UNIT_TICKS], is_percent=True),
    )
    steps = (
        ((index + offset) / len(recalls), recall)
        for index, recall in enumerate(recalls)
        for offset in (0, 1)
    )
    chart.add_line(steps, "primary")
    if summary and summary.ham_flagged is not None and summary.spam_caught is not None:
        chart.add_marker(summary.ham_flagged, summary.spam_caught, "secondary", "operating point")
        chart.add_legend_entry("at the spam threshold", "secondary")
    return chart


def build_histogram(ranking: Ranking) -> Chart:
    x_max = 4 * math.ceil(min(max(np.quantile(abs(ranking.log_odds), 0.98), 1), 200) / 4)
    edges = np.linspace(-x_max, x_max, _HISTOGRAM_BIN_COUNT + 1)
    histograms = [
        np.histogram(ranking.log_odds[mask].clip(-x_max, x_max), edges)[0]
        for mask in (~ranking.is_positive, ranking.is_positive)
    ]
    chart = Chart(
        Axis("log odds", edges[:: _HISTOGRAM_BIN_COUNT // 8].tolist()),
        Axis("messages", [0.5, *compute_log_ticks(1, int(np.max(histograms)))], is_log=True),
    )
    labels = ("ham", "spam") if ranking.is_binary else ("other classes", "true class")
    for label, counts, css_class in zip(labels, histograms, _SERIES_CSS_CLASSES, strict=True):
        chart.add_legend_entry(label, css_class)
        for index in np.flatnonzero(counts):
            chart.add_bar(edges[index], edges[index + 1], int(counts[index]), css_class)
    return chart


def _build_calibration_chart(summary: Summary, ranking: Ranking) -> Chart:
    event = "spam" if ranking.is_binary else "correct"
    chart = Chart(
        Axis(f"predicted P({event})", _UNIT_TICKS, is_percent=True),
        Axis(f"observed fraction {event}", _UNIT_TICKS, is_percent=True),
    )
    chart.add_line([(0, 0), (1, 1)], "ideal")
    chart.add_line([(bin_.predicted, bin_.observed) for bin_ in summary.calibration], "primary")
    for bin_ in summary.calibration:
        chart.add_marker(bin_.predicted, bin_.observed, "primary", f"{bin_.count:,} messages")
    return chart


def _build_learning_chart(summary: Summary, curve: list[tuple[int, HoldoutMetrics]]) -> Chart:
    series = {"top-1 error rate": [(size, metrics.error) for size, metrics in curve]}
    if summary.one_minus_auc is not None:
        series["1-AUC"] = [(size, metrics.rank_error) for size, metrics in curve]
    rates = [rate for points in series.values() for _, rate in points if rate] or [0.01]
    chart = Chart(
        Axis("training messages", compute_log_ticks(curve[0][0], curve[-1][0]), is_log=True),
        Axis("error", compute_log_ticks(min(rates), max(rates)), is_percent=True, is_log=True),
    )
    for (label, points), css_class in zip(series.items(), _SERIES_CSS_CLASSES, strict=False):
        chart.add_legend_entry(label, css_class)
        chart.add_line(points, css_class)
        for size, rate in points:
            chart.add_marker(size, rate, css_class, f"{format_percent(rate)} with {size:,}")
    return chart
