import datetime
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from spamd.evaluation.report import render_report
from spamd.evaluation.splits import Case
from spamd.evaluation.summary import Ranking, summarize_predictions
from spamd.evaluation.trials import Predictions
from spamd.message.document import Document
from spamd.model.holdout_metrics import HoldoutMetrics
from spamd.model.sample import Sample
from spamd.model.settings import ModelSettings

MARKUP = "<script>{{ 1 }}&"


def render_page(classes, labels):
    scores = np.log([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]])
    verdicts = [classes[index] for index in scores.argmax(axis=1)]
    document = Document(f"From: Ann <a@x>\nSubject: =?utf-8?q?=3Cb=3E=C3=A9?= {'x' * 200}", ())
    cases = [
        Case(MARKUP, index, Sample(document, classes[label])) for index, label in enumerate(labels)
    ]
    predictions = Predictions(classes, cases, np.array(labels), scores, verdicts, ["id1", "id2"])
    summary = summarize_predictions(predictions, ModelSettings(), "Method", 10)
    curve = [(10, HoldoutMetrics.from_scores(scores, predictions.labels))]
    ranking = Ranking.from_predictions(predictions, summary.unwanted)
    created = datetime.datetime(2026, 3, 4, 5, 6, tzinfo=datetime.UTC)
    return render_report(summary, ranking, curve, created, "id0")


def test_report_states_date_and_models_and_marks_imprecise_rates():
    page = render_page(["ham", "spam"], [0, 0, 1])
    assert "2026-03-04 05:06 UTC" in page
    assert re.findall(r"<code>(.*?)</code>", page) == ["id0", "id1", "id2"]
    assert "<dt>Ham flagged</dt><dd>50.00%*</dd>" in page
    assert "* Fewer than 10 messages" in page


def test_source_sender_and_subject_are_escaped():
    page = render_page(["ham", "spam"], [0, 0, 1])
    assert (
        f"<b>&lt;b&gt;é {'x' * 94}…</b><span>Ann &lt;a@x&gt;</span>"
        "<small>&lt;script&gt;{{ 1 }}&amp;</small></td><td>ham</td><td>spam</td><td>20.00%</td>"
    ) in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("classes", "roc_label"),
    [
        (["ham", "spam"], "spam caught against ham flagged"),
        (["news", "work"], "true positive rate against false positive rate"),
    ],
)
def test_charts_are_well_formed_svg(classes, roc_label):
    page = render_page(classes, [0, 1, 1])
    roc, histogram, calibration, learning_curve = map(
        ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page, re.DOTALL)
    )
    assert roc.get("aria-label") == roc_label
    assert {bar.get("class") for bar in histogram.iter("rect")} == {"primary", "secondary"}
    assert calibration.find("polyline[@class='ideal']").get("points") == "64.0,272.0 460.0,30.0"
    assert learning_curve.findtext("circle/title") == "0.00% with 10"
    assert "<p>None.</p>" in page
