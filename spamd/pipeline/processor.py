"""The pipeline's entry point for every protocol: from a MessageContext to a Decision."""

from contextlib import suppress
from functools import partial

from spamd.config.schema import Config
from spamd.filter import DkimResult, Filter, Outcome
from spamd.message.buffer import release_pages
from spamd.pipeline.actions import build_headers, choose_action, list_removed_header_names
from spamd.pipeline.batch import BatchQueue
from spamd.pipeline.context import MessageContext
from spamd.pipeline.decision import Decision, LogFields, MessageCopy
from spamd.pipeline.observations import queue_observations
from spamd.pipeline.recorder import Recorder
from spamd.pipeline.scorer import Scorer, ScoringResult
from spamd.policy.aliases import Aliases
from spamd.policy.dkim_verifier import DkimVerifier
from spamd.policy.recipient_filter import CopyOutcomes, RecipientFilter
from spamd.policy.recipients import RecipientMap
from spamd.policy.sender_filter import Recipients, SenderFilter


class MessageProcessor:
    """On a reload, the worker replaces `config` and calls `set_filter`."""

    def __init__(
        self,
        spam_filter: Filter,
        config: Config,
        recorder: Recorder,
        aliases: Aliases | None = None,
    ) -> None:
        self.config = config
        self.recorder = recorder
        self._aliases = aliases or {}
        self._scorer = Scorer(
            self._create_recipient_filter(spam_filter),
            partial(recorder.record_exception, "scoring"),
        )
        self._sender_filter = SenderFilter(config.state)
        self.reload_senders()
        self.dkim_verifier = DkimVerifier(config.dkim)
        self.batch_queue = BatchQueue(self._scorer.score_batch)
        recorder.register_classes(spam_filter.model.classes)

    @property
    def recipient_filter(self) -> RecipientFilter:
        return self._scorer.recipient_filter

    @property
    def filter(self) -> Filter:
        return self.recipient_filter.filter

    def set_filter(self, spam_filter: Filter) -> None:
        self._scorer.recipient_filter = self._create_recipient_filter(spam_filter)
        self.recorder.register_classes(spam_filter.model.classes)

    def set_aliases(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self.set_filter(self.filter)

    def reload_senders(self) -> None:
        """This blocks, and may run in another thread."""
        with suppress(OSError):  # mail still flows, and the learner reports an unreadable index
            self._sender_filter.reload()

    def _create_recipient_filter(self, spam_filter: Filter) -> RecipientFilter:
        return RecipientFilter(spam_filter, RecipientMap(self._aliases, self.config.users.domains))

    async def process_message(
        self, context: MessageContext, *, batched: bool = False, may_reject: bool = True
    ) -> Decision:
        """Score the message and choose its action. It suspends for a batch, and for DKIM.

        The caller passes the decision to `recorder.record_result` once it has the client's reply.
        """
        if batched:
            scoring = await self.batch_queue.submit(context)
        else:
            scoring = self._scorer.score_message(context)
        (outcome, _, groups), dkim_result = scoring, None
        # Outgoing mail keeps the model's verdict, since a hacked account may be an allowed sender.
        if outcome and not context.sasl_login:
            may_be_flagged = bool(groups) or not outcome.is_ham
            if self._sender_filter.may_match(context.content, may_be_flagged=may_be_flagged):
                scoring, dkim_result = await self._apply_sender_policy(context, scoring)
        log_fields = self.recorder.record_scoring(context, scoring, dkim_result)
        decision = self._build_decision(scoring.outcome, may_reject, log_fields)
        if context.sasl_login:  # outgoing mail must not show our verdict
            decision.headers = ()
        traps = self.config.learning.spam_traps
        if (traps or context.sasl_login) and (queue := self.recorder.queue):
            queue_observations(queue, context, decision.action, traps)
        release_pages(context.content)
        decision.context = context
        if scoring.groups:
            decision.copies = [
                MessageCopy(indices, self._build_decision(outcome, may_reject, log_fields))
                for indices, outcome in scoring.groups
            ]
        return decision

    async def _apply_sender_policy(
        self, context: MessageContext, scoring: ScoringResult
    ) -> tuple[ScoringResult, DkimResult | None]:
        assert scoring.outcome
        try:
            overrides = self._sender_filter.match_message(
                self.recipient_filter,
                context.content,
                Recipients(context.list_recipients(), context.protocol == "lmtp"),
                CopyOutcomes(scoring.outcome, scoring.groups),
            )
            if not overrides:
                return scoring, None
            self.dkim_verifier.settings = self.config.dkim
            (outcome, groups), dkim_result = await overrides.resolve(self.dkim_verifier)
        except Exception as error:
            self.recorder.record_exception("scoring", error)
            return ScoringResult(None, scoring.seconds), None
        return ScoringResult(outcome, scoring.seconds, groups), dkim_result

    def _build_decision(
        self, outcome: Outcome | None, may_reject: bool, log_fields: LogFields
    ) -> Decision:
        actions = self.config.actions
        return Decision(
            outcome,
            choose_action(actions, outcome, may_reject),
            build_headers(actions, outcome),
            list_removed_header_names(actions),
            log_fields,
        )
