"""Apply the `actions` settings to an outcome, which is None if scoring failed."""

from spamd.config.schema import Actions
from spamd.filter import Outcome
from spamd.message.header_edits import Header
from spamd.pipeline.decision import UNSCORED, Disposition


def choose_action(actions: Actions, outcome: Outcome | None, may_reject: bool) -> Disposition:
    if not outcome:
        return Disposition.DEFERRED if actions.unscored == "defer" else Disposition.ACCEPTED
    if may_reject:
        min_probability = actions.reject.get(outcome.verdict)
        if min_probability and outcome.reject_probability >= min_probability:
            return Disposition.REJECTED
    return Disposition.ACCEPTED


def build_headers(actions: Actions, outcome: Outcome | None) -> list[Header]:
    if not outcome:
        return [("X-Spam-Class", UNSCORED)]
    if actions.flag and outcome.unwanted:
        return [*outcome.headers, ("X-Spam-Flag", "YES")]
    return outcome.headers


def list_removed_header_names(actions: Actions) -> tuple[str, ...]:
    return ("X-Spam-Flag",) if actions.flag else ()
