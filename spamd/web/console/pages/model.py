"""The kept models: their figures and charts, refit, rollback, and a trial message."""

from contextlib import closing
from typing import NamedTuple

from aiohttp import web

from spamd.evaluation.chart import Chart
from spamd.evaluation.report import build_histogram, build_roc_chart
from spamd.evaluation.summary import Ranking
from spamd.evaluation.trials import Predictions
from spamd.filter import Explanation, Filter
from spamd.model.model import Model
from spamd.policy.offline_filter import OfflineFilter
from spamd.sources.item import SourceItem
from spamd.storage import model_registry
from spamd.storage.model_registry import ModelVersion
from spamd.web.console import tasks
from spamd.web.console.errors import PageError
from spamd.web.console.page import Notice, Page, Route


class HeldOutCharts(NamedTuple):
    model_id: str
    histogram: Chart
    roc: Chart


def show_model(page: Page) -> web.Response:
    return _render_page(page, None)


def classify_message(page: Page) -> web.Response:
    if not (raw := page.uploads.get("file") or page.form.get("message", "").lstrip().encode()):
        raise PageError(400, "Paste a message, or choose a file.")
    with closing(OfflineFilter(page.config, page.form.get("recipient", "").strip())) as mail_filter:
        explanation = mail_filter.explain_item(SourceItem("console", raw))
    return _render_page(page, explanation)


def refit_model(page: Page) -> web.Response:
    if not page.service.count_samples():
        raise PageError(400, "There are no samples yet; add some with `spamd train`.")
    if not page.is_confirmed:
        text = (
            "This fits a model on all samples and serves it, as `spamd train` does. "
            "The present model is kept for a rollback."
        )
        return page.render_confirmation("Refit the model?", text, "Refit", "/model")
    page.run_task("refit model", "Refitting the model", tasks.refit_model)
    return page.redirect("/model")


def roll_back_model(page: Page) -> web.Response:
    version = _find_version(page, page.get_field("version"))
    if not page.is_confirmed:
        text = "Corrections still apply. The model stays pinned until the next manual refit."
        return page.render_confirmation(f"Roll back to {version.id}?", text, "Roll back", "/model")
    page.service.refitter.roll_back(version)
    page.audit("roll back model", version.id)
    page.service.publisher.publish()
    return page.redirect("/model", Notice(f"Rolled back to model {version.id}."))


def _render_page(page: Page, explanation: Explanation | None) -> web.Response:
    served = Filter.for_site(page.config.state, page.config.model)
    version = model_registry.get_base(page.store)
    model = served.model
    if number := page.query.get("version"):
        version = _find_version(page, number)
        model = page.service.refitter.load_version(version)
    return page.render(
        "model.html",
        served=served,
        metadata=page.store.read_metadata(),
        versions=model_registry.list_versions(page.store)[::-1],
        sample_counts=page.service.count_samples(),
        charts=version and _build_charts(page, version.id, model),
        explanation=explanation,
    )


def _find_version(page: Page, number: str) -> ModelVersion:
    for version in model_registry.list_versions(page.store):
        if str(version.number) == number:
            return version
    raise PageError(404, "That model is no longer kept.")


def _build_charts(page: Page, model_id: str, model: Model) -> HeldOutCharts | None:
    if model.uses_starter or len(set(model.held_out_labels.tolist())) < 2:
        return None
    classes = list(model.classes)
    predictions = Predictions(classes, [], model.held_out_labels, model.held_out_scores, [], [])
    unwanted = list(filter(page.config.model.is_unwanted, classes))
    ranking = Ranking.from_predictions(predictions, unwanted)
    return HeldOutCharts(model_id, build_histogram(ranking), build_roc_chart(ranking))


routes = [
    Route("GET", "/model", show_model),
    Route("POST", "/model/try", classify_message),
    Route("POST", "/model/refit", refit_model),
    Route("POST", "/model/rollback", roll_back_model),
]
