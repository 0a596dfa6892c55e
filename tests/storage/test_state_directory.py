"""The state directory, under other users, kills and a full disk."""

import os
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from spamd.config.schema import Config
from spamd.filter import Filter
from spamd.sources.item import SourceItem
from spamd.training.service import TrainingService
from tests.support import samples
from tests.support.daemon import SPAMD, run_spamd
from tests.support.processes import wait_until
from tests.support.requirements import require_root


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def train(tmp_path, state):
    def train(count, **options):
        source = samples.write_class_directories(tmp_path / "mail", count)
        return run_spamd("train", "--state", state, "--preset", "bag-of-words", source, **options)

    return train


def assert_consistent(state, model, counts):
    with closing(sqlite3.connect(state / "samples.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with TrainingService(Config(state=state)) as site:
        assert site.count_samples() in counts
    assert Filter.load(state).model.id == model


def test_nothing_is_open_to_others_whatever_the_umask(train, state):
    train(3, umask=0)
    modes = {path.stat().st_mode & 0o777 for path in [state, *state.rglob("*")]}
    assert modes == {0o770, 0o660}


def test_what_root_makes_belongs_to_the_directorys_owner(train, state):
    require_root("to own files as another user")
    state.mkdir()
    os.chown(state, 4242, 4343)
    train(3, umask=0o077)
    made = [path.stat() for path in state.rglob("*")]
    assert {(each.st_uid, each.st_gid, each.st_mode & 0o660) for each in made} == {
        (4242, 4343, 0o660)
    }


def test_forgotten_text_is_gone_from_every_file(state):
    secret = SourceItem("secret", samples.build_message("ham", 900, "xylophonist " * 2000))

    def find_files_with_text():
        return [path.name for path in state.iterdir() if b"xylophonist" in path.read_bytes()]

    with TrainingService(Config(state=state)) as site:
        site.add(samples.build_items(50))
        for label in ("ham", "spam"):
            site.learn(label, [secret], source="learn")
        site.add(samples.build_items(100))
        assert find_files_with_text() == ["samples.db"]
        site.forget([secret])
        assert find_files_with_text() == []


@pytest.mark.parametrize("max_file_size", [100_000, 1_000_000])
def test_a_full_disk_leaves_the_old_model(train, state, max_file_size):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))

    train(3)
    model = Filter.load(state).model.id
    failed = train(1500, preexec_fn=limit_file_size, restore_signals=False)
    assert failed.returncode == 1
    assert failed.stderr.startswith(f"spamd: {state}")
    assert_consistent(state, model, [{"ham": 3, "spam": 3}])


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_model(train, state, tmp_path):
    train(3)
    model = Filter.load(state).model.id
    table = tmp_path / "table.tsv"
    table.write_text("".join(f"ham\tsome text {n}\n" for n in range(40_000)))
    with subprocess.Popen([*SPAMD, "train", "--state", state, table]) as process:
        wait_until((state / "samples.db-journal").exists)
        process.kill()
    assert_consistent(state, model, [{"ham": 3, "spam": 3}, {"ham": 40_003, "spam": 3}])
    assert train(4).returncode == 0
