"""Random sequences of changes by several authors, against a reference that is a dictionary."""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from spamd.config.schema import Config
from spamd.storage import model_registry
from spamd.storage.digest import compute_message_digest
from spamd.storage.labels import read_labels
from spamd.storage.selection import Selection
from tests.support.samples import build_campaign, build_items
from tests.support.site import Site

MESSAGES = [build_campaign(topic, f"{topic}{n}x") for topic in ("ham", "spam") for n in range(2)]
INDICES = {compute_message_digest(item.content): index for index, item in enumerate(MESSAGES)}
BACKGROUND = build_items(12)
TRAIN, ADMINISTRATOR, USERS = "(train)", "", ("ann", "bob", "carol")

indices = st.integers(0, len(MESSAGES) - 1)
classes = st.sampled_from(["ham", "spam"])
authors = st.sampled_from([ADMINISTRATOR, *USERS])


class LabelMachine(RuleBasedStateMachine):
    def __init__(self, config, directory):
        super().__init__()
        self.site, self.directory = Site(config), directory
        self.site.train(BACKGROUND)
        self.expected = {}  # class by (message index, author), oldest first

    def teardown(self):
        self.site.store.close()

    def set_label(self, key, class_name):
        if self.expected.get(key) != class_name:
            self.expected.pop(key, None)
            self.expected[key] = class_name

    @rule(index=indices, class_name=classes)
    def train(self, index, class_name):
        self.site.train([MESSAGES[index]._replace(label=class_name)])
        self.set_label((index, TRAIN), class_name)
        # The model depends on the labels that are left, and not on how they came about.
        with Site(Config(state=Path(tempfile.mkdtemp(dir=self.directory)))) as fresh:
            fresh.add(BACKGROUND)
            for (own_index, author), own_class in self.expected.items():
                item = MESSAGES[own_index]._replace(label=own_class)
                if author == TRAIN:
                    fresh.add([item])
                else:
                    fresh.learn(own_class, [item], source="learn", user=author)
            fresh.train()
            assert fresh.load_filter().model.id == self.site.load_filter().model.id

    @rule(index=indices, class_name=classes, author=authors)
    def learn(self, index, class_name, author):
        self.site.correct(class_name, MESSAGES[index], user=author)
        self.set_label((index, author), class_name)

    @rule(index=indices, author=authors)
    def forget(self, index, author):
        self.site.undo(MESSAGES[index], user=author)
        for layer in [[author]] if author else [[ADMINISTRATOR], [TRAIN], USERS]:
            if [self.expected.pop((index, name), None) for name in layer] != [None] * len(layer):
                break

    @rule(user=st.sampled_from(USERS))
    def forget_user(self, user):
        self.site.forget_selection(Selection(user=user))
        self.site.apply_changes()
        self.expected = {key: value for key, value in self.expected.items() if key[1] != user}

    @rule()
    def refit(self):
        self.site.refit()

    @rule(choice=st.integers(0, 4))
    def roll_back(self, choice):
        versions = model_registry.list_versions(self.site.store)
        self.site.refitter.roll_back(versions[choice % len(versions)])
        self.site.publisher.publish()

    @invariant()
    def check_labels(self):
        stored = {
            (INDICES[x.digest], x.user_name if x.is_correction else TRAIN): x.class_name
            for x in read_labels(self.site.store, Selection())
            if x.digest in INDICES
        }
        assert list(stored.items()) == list(self.expected.items())

    @invariant()
    def check_verdicts(self):
        for user in (*USERS, "dave"):
            for index, outcome in enumerate(self.site.classify(MESSAGES, user)):
                site_class = self.expected.get((index, ADMINISTRATOR))
                if class_name := self.expected.get((index, user), site_class):
                    assert outcome.verdict == class_name
                else:
                    assert outcome.correction is None


def test_labels_and_verdicts_follow_the_reference(config, tmp_path, request):
    def create_machine():
        url = config.store and request.getfixturevalue("database_server").create_database()
        return LabelMachine(Config(state=Path(tempfile.mkdtemp(dir=tmp_path)), store=url), tmp_path)

    options = settings(max_examples=6, stateful_step_count=25)
    run_state_machine_as_test(create_machine, settings=options)
