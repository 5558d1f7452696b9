"""Nothing that Conway does every day may cost more as the journal grows."""

import sqlite3

import pytest

from conway.journal import browse
from conway.memory import forget, words
from tests.support.flows import IN_PROCESS, measure, site
from tests.support.past import ended, ran
from tests.support.standins.dovecot import Dovecot


@pytest.fixture
def instructions(monkeypatch):
    """A meter of the work that SQLite has done, which no busy machine distorts."""
    counted, connect = [0], sqlite3.connect

    def count():
        counted[0] += 10

    def counting(*args, **options):
        (db := connect(*args, **options)).set_progress_handler(count, 10)
        return db

    monkeypatch.setattr(sqlite3, "connect", counting)
    return lambda: counted[0]


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


def test_no_command_page_or_channel_reads_more_of_a_larger_journal(dovecot, instructions, monkeypatch):
    """Both journals fill every list and window. Of two rounds the cheaper counts: a word index merges now and then."""
    monkeypatch.setattr(words, "NEWEST", 50)
    monkeypatch.setattr(browse, "MAX_MATCHES", 200)

    def costs(steps):
        with site(dovecot, steps, a_day=100) as place:
            rounds = [[measure(place, group, instructions) for _ in range(2)] for group in IN_PROCESS]
        return {name: min(first[name], second[name]) for first, second in rounds for name in first}

    small, large = costs(25_000), costs(60_000)
    assert min(small.values()) > 0
    assert {name: (was, large[name]) for name, was in small.items() if large[name] > 1.1 * was + 300} == {}


def test_forget_does_not_read_the_journal_again_for_each_step(dovecot, instructions):
    def flows(place):
        for length in (1, 100):
            task_id = ended(place.rt, "A chore", *[ran("true")] * length)
            yield length, lambda task_id=task_id: forget.forget(place.rt, [task_id])

    with site(dovecot, 2000) as place:
        cost = measure(place, flows, instructions)
    assert (cost[100] - cost[1]) / 99 < 200  # reading the 400 tasks once would take more
