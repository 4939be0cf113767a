"""The ledger's totals, rulings and record."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from upslope_evidence.database import MIGRATIONS, Database
from upslope_evidence.leases import Leases
from upslope_evidence.ledger import Ledger, Recording, Settlement, Spend
from upslope_evidence.ledger_rules import Amount, Claim, Limits, Payer, Ruling
from upslope_evidence.tables import metadata

CENT = 10**7
RESERVED, WAIT = Ruling.RESERVED, Ruling.WAIT


@pytest.fixture
def database(database_url):
    opened = Database(database_url)
    yield opened
    opened.close()


@pytest.fixture
def ledger(database):
    Leases(database, 600).acquire("live")
    return Ledger(database)


def claim(cents=0, tokens=0, run="run", role="editor", trial="", **fields):
    worst, ceiling = Amount(cents * CENT, tokens), Amount(100 * CENT, 1000)
    return Claim(uuid.uuid4().hex, Payer(run, role, trial), worst, ceiling, "upstream", **fields)


def pay(ledger, paid):
    assert ledger.post("live", claims=[paid]) == [RESERVED]
    ledger.post("live", [Settlement(paid, paid.worst)])


def test_the_migration_makes_the_tables_that_the_code_describes(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_spend_is_totalled_by_run_role_and_trial(ledger):
    for paid in (claim(10, 1, trial="a"), claim(20, 2, role="judge", trial="a"), claim(5, 4), claim(7, 8, run="other")):
        pay(ledger, paid)
    assert (ledger.spend("run"), ledger.spend("run", "a"), ledger.spend("none")) == (
        Spend(0.35, 7),
        Spend(0.3, 3),
        Spend(),
    )
    assert ledger.spend_by_role("run") == {"editor": Spend(0.15, 5), "judge": Spend(0.2, 2)}
    assert ledger.spend_by_trial("run") == {"a": Spend(0.3, 3)}


def test_a_reservation_is_waited_for_while_its_gateway_lives_and_spent_when_it_dies(database, ledger):
    leases, held = Leases(database), claim(60, 5, limits=Limits(concurrency=1))
    lease = leases.acquire("mortal")
    ledger.post("mortal", claims=[held])
    assert ledger.post("live", claims=[claim(50), claim(limits=held.limits)]) == [WAIT, WAIT]
    assert ledger.spend("run") == Spend()
    leases.release(lease)
    assert ledger.post("live", claims=[claim(50), claim(limits=held.limits)]) == [Ruling.OVER_USD, RESERVED]
    assert ledger.spend("run") == Spend(0, 5, unconfirmed_usd=0.6)
    ledger.post("mortal", [Settlement(held, Amount(CENT, 1))])  # It was only frozen.
    assert ledger.spend("run") == Spend(0.01, 1)


def test_unconfirmed_spend_is_shown_apart_and_counts_against_the_ceiling(ledger):
    lost = claim(60, 5, trial="a")
    pay(ledger, claim(10, 1, trial="a"))
    ledger.post("live", claims=[lost])
    ledger.post("live", [Settlement(lost, lost.worst, confirmed=False)])
    assert ledger.spend("run") == ledger.spend_by_trial("run")["a"] == Spend(0.1, 6, unconfirmed_usd=0.6)
    assert ledger.post("live", claims=[claim(31), claim(30)]) == [Ruling.OVER_USD, RESERVED]


def test_a_call_that_another_process_has_in_flight_is_waited_for_while_that_process_lives(database, ledger):
    leases = Leases(database)
    lease = leases.acquire("sidecar")
    ledger.post("live", claims=[claim(1, replay_key="key", holder="sidecar")])
    assert ledger.post("live", claims=[claim(1, replay_key="key"), claim(1, replay_key="other")]) == [WAIT, RESERVED]
    assert len(ledger.usd_in_flight("run")) == 2
    leases.release(lease)
    assert len(ledger.usd_in_flight("run")) == 1
    assert ledger.post("live", claims=[claim(1, replay_key="key")]) == [RESERVED]


def test_the_spend_of_a_store_from_before_unconfirmed_spend_is_unchanged(database_url):
    engine = sa.create_engine(database_url)
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0004")
        connection.exec_driver_sql(f"INSERT INTO totals VALUES ('run', 'editor', 'a', {10 * CENT}, 1)")
        for number, trial in enumerate("aab"):
            values = f"'{number}', 'killed', 'upstream', 'run', 'editor', '{trial}', {20 * CENT}, 2"
            connection.exec_driver_sql(f"INSERT INTO reservations VALUES ({values})")
    engine.dispose()
    with closing(Database(database_url)) as database:
        assert Ledger(database).spend_by_trial("run") == {"a": Spend(0.5, 5), "b": Spend(0.2, 2)}


def test_small_claims_do_not_starve_a_large_one_and_free_ones_do_not_wait_for_money(ledger):
    claims = [claim(60), claim(60), claim(1), claim(0, 5), claim(1, run="other")]
    assert ledger.post("live", claims=claims) == [RESERVED, WAIT, WAIT, RESERVED, RESERVED]


def test_a_trials_cap_counts_its_own_tokens_in_every_role(ledger):
    pay(ledger, claim(0, 60, trial="a", role="judge"))
    claims = [claim(0, 50, trial=trial, trial_tokens=100) for trial in "ab"]
    assert ledger.post("live", claims=claims) == [Ruling.OVER_TRIAL_TOKENS, RESERVED]


def test_a_minutes_tokens_are_those_used_and_an_oversized_call_gets_a_minute_to_itself(ledger):
    limits = Limits(tokens_per_minute=100)
    large = claim(0, 500, limits=limits)
    assert ledger.post("live", claims=[large, claim(0, 1, limits=limits)]) == [RESERVED, WAIT]
    settled = [Settlement(large, Amount(0, 30))]
    assert ledger.post("live", settled, claims=[claim(0, n, limits=limits) for n in (70, 1)]) == [RESERVED, WAIT]


def test_a_pause_is_never_shortened(ledger):
    claims = [claim(), claim()]
    ledger.post("live", claims=claims)
    ledger.post("live", [Settlement(claims[0], Amount(), 60), Settlement(claims[1], Amount(), 1e-9)])
    assert ledger.post("live", claims=[claim(), replace(claim(), upstream="other")]) == [Ruling.PAUSED, RESERVED]


def test_a_batch_posted_twice_counts_once(ledger):
    first, second = claim(10, 1), claim(90, limits=Limits(requests_per_minute=5))
    recording = Recording("id", first.payer, "key", "m", "chat", 200, "text/plain", b"in", b"out", 1, 0, 0.1, 2.0)
    ledger.post("live", claims=[first])
    for again in (False, True):
        claims = [second, claim(100, replay_key="key")]
        answers = ledger.post("live", [Settlement(first, first.worst)], [recording], claims, again=again)
        assert answers == [RESERVED, recording]
    assert ledger.spend("run") == Spend(0.1, 1)


def test_racing_gateways_spend_up_to_the_ceiling_and_no_further(database, ledger):
    def spend(number):
        chance, name, paid, ruling = random.Random(number), f"gateway {number}", 0, None
        Leases(database, 600).acquire(name)
        while ruling is not Ruling.OVER_USD:
            asked = claim(chance.randint(1, 5))
            [ruling] = ledger.post(name, claims=[asked])
            if ruling is RESERVED:
                cents = chance.randint(0, asked.worst.nanodollars // CENT)
                ledger.post(name, [Settlement(asked, Amount(cents * CENT))])
                paid += cents
        return paid

    with ThreadPoolExecutor(6) as pool:
        cents = sum(pool.map(spend, range(6)))
    assert 95 < cents <= 100
    assert ledger.spend("run").usd == cents / 100
