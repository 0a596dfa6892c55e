"""A site with no daemon, driven as the commands drive it."""

import random
from collections import Counter

import msgspec

from spamd.config.learning import LearningSettings
from spamd.filter import Filter
from spamd.sources.item import SourceItem
from spamd.training.service import TrainingService


class Site(TrainingService):
    def configure_learning(self, **settings):
        self.config = msgspec.structs.replace(self.config, learning=LearningSettings(**settings))

    def train(self, items=(), preset=None):
        self.add(items)
        version = self.refitter.train(self.resolve_settings(preset))
        self.publisher.publish()
        return version

    def correct(self, class_name, *items, user=None):
        """Learn and publish, as a daemon does before any refit."""
        summary = self.learn(class_name, items, source="learn", user=user)
        self.publisher.publish()
        return summary

    def undo(self, *items, user=None):
        summary = self.forget(items, user)
        self.rebuild_stale_base()
        self.publisher.publish()
        return summary

    def refit(self):
        validation = self.refitter.refit()
        self.publisher.publish()
        return validation

    def load_filter(self):
        return Filter.for_site(self.config.state, self.config.model)

    def classify(self, items, user=None):
        requests = ((item.parse_document(), [[user] if user else []]) for item in items)
        return [outcome for [outcome] in self.load_filter().check_each(requests)]

    def get_verdict(self, item, user=None):
        return self.classify([item], user)[0].verdict

    def count_verdicts(self, items, user=None):
        return Counter(outcome.verdict for outcome in self.classify(items, user))


def read_items(directory, pattern="*/*"):
    """Return the files under `directory`, each labelled with its parent directory's name."""
    paths = sorted(directory.glob(pattern))
    return [SourceItem(str(path), path.read_bytes(), path.parent.name) for path in paths]


def select_class(items, class_name):
    return [item for item in items if item.label == class_name]


def misfile_items(items):
    """Return `items` with the other label on about 2% of the ham and 10% of the spam."""
    rng = random.Random(0)
    rates, other_class = {"ham": 0.02, "spam": 0.1}, {"ham": "spam", "spam": "ham"}
    return [
        item._replace(label=other_class[item.label]) if rng.random() < rates[item.label] else item
        for item in items
    ]
