"""One contract for the store, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from upslope_evidence import store as store_module
from upslope_evidence.errors import InputError, LeaseLostError, StoreError
from upslope_evidence.events import RunEnded, RunSubmitted, StopRequested, TrialEnded
from upslope_evidence.store import Store, link

AWKWARD = "'; DROP TABLE events; -- \x00 %s :name \u2028 é 🙂"


@pytest.fixture
def store(database_url):
    with closing(Store(database_url)) as opened:
        yield opened


def ended(trial, reason=None):
    return TrialEnded(trial=trial, status="failed", reason=reason)


def test_events_and_blobs_come_back_as_they_went_in(store, monkeypatch):
    monkeypatch.setattr(store_module, "PAGE_ROWS", 2)
    events = [ended("t1", AWKWARD), StopRequested(), ended("t2"), ended("t1"), StopRequested()]
    store.append("run", *events)
    store.append("other", ended("t1"))
    assert [(record.number, record.event) for record in store.read("run")] == list(enumerate(events, 1))
    assert [record.event for record in store.read("run", after=3)] == events[3:]
    assert store.find(TrialEnded, "run", "t1") == [events[0], events[3]]
    content = bytes(range(256)) * 1000
    assert store.blobs.put(content) == store.blobs.put(content)
    assert store.blobs.get(store.blobs.put(content)) == content


def test_concurrent_writers_keep_one_unbroken_chain(store, database_url):
    def write(name):
        with closing(Store(database_url)) as own:
            for _ in range(15):
                own.append("run", ended(name, "first"), ended(name, "second"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    rows, previous = list(store.rows("run")), ""
    assert [row["number"] for row in rows] == list(range(1, 121))
    assert [row["trial"] for row in rows[::2]] == [row["trial"] for row in rows[1::2]]
    for row in rows:
        assert row["hash"] == (previous := link(previous, row))


def test_the_database_itself_refuses_to_change_evidence(store):
    store.append("run", ended("t1"))
    digest = store.blobs.put(b"Kept.")
    changes = [
        "UPDATE events SET body = '{}'",
        "DELETE FROM events",
        "UPDATE blobs SET hash = 'x'",
        "DELETE FROM blobs",
    ]
    replace = "INSERT OR REPLACE INTO events SELECT run, number, at, type, version, trial, '{}', hash FROM events"
    for change in [*changes, replace if store.database.is_sqlite else "TRUNCATE events, blobs"]:
        with pytest.raises(sa.exc.IntegrityError, match="append-only"), store.database.write() as connection:
            connection.execute(sa.text(change))
    assert (store.find(TrialEnded), store.blobs.get(digest)) == ([ended("t1")], b"Kept.")


def test_a_lease_has_one_holder_and_fences_off_the_last_one(store):
    with ThreadPoolExecutor(4) as pool:
        [first] = filter(None, pool.map(store.leases.acquire, ["work"] * 4))
    store.append("run", ended("t1"), fence=first)
    store.leases.seconds = 0.01
    assert store.leases.renew(first)
    time.sleep(0.05)
    second = store.leases.acquire("work")
    with pytest.raises(LeaseLostError):
        store.append("run", ended("t2"), fence=first)
    store.leases.release(first)
    assert (store.leases.renew(first), store.leases.renew(second), len(store.find(TrialEnded))) == (False, True, 1)


def test_an_append_whose_answer_was_lost_is_not_made_twice(store, monkeypatch):
    append = store.append

    def lose_the_answer(*arguments, **options):
        append(*arguments, **options)
        raise StoreError("The connection broke.")

    monkeypatch.setattr(store, "append", lose_the_answer)
    store.append_patiently("run", ended("t1"), None)
    assert store.find(TrialEnded) == [ended("t1")]


def test_a_run_is_submitted_until_it_ends(store):
    end = RunEnded(status="stopped", reason="")
    store.append("waiting", RunSubmitted(), StopRequested())
    store.append("ended", RunSubmitted(), end)
    store.append("again", end, RunSubmitted())
    store.append("never", end)
    assert sorted(store.submitted()) == ["again", "waiting"]


def test_a_worker_fetches_a_large_blob_once(store, database_url, tmp_path):
    digest = store.blobs.put(content := b"snapshot" * 50_000)
    with closing(Store(database_url, blob_cache=tmp_path / "blobs")) as worker:
        assert worker.blobs.get(digest) == content
        (tmp_path / "blobs" / digest).write_bytes(content[:10])
        assert worker.blobs.get(digest) == content
        worker.database.read = None
        assert worker.blobs.get(digest) == content


def test_a_store_from_a_newer_release_is_refused(store, database_url):
    with store.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="newer Upslope"):
        Store(database_url)
