"""Tests the running API and worker. Each test starts by deleting everything."""

import json
import os
import time
from urllib.request import urlopen

import pytest

from main import query, queue

NOTES = f"http://127.0.0.1:{os.environ['UPKEEP_PORT_API']}/api/notes"


def call(body=None):
    with urlopen(NOTES, body) as answer:
        return json.load(answer)


@pytest.fixture(autouse=True)
def empty():
    queue.flushall()
    query("delete from notes returning id")


def test_a_note_is_listed():
    call(b"buy milk")
    assert [note["text"] for note in call()] == ["buy milk"]


def test_the_worker_counts_words():
    call(b"one two three")
    deadline = time.monotonic() + 30
    while call()[0]["words"] is None and time.monotonic() < deadline:
        time.sleep(0.05)
    assert call()[0]["words"] == 3
