import asyncio
import threading

import pytest

from batonmq.config import schema
from batonmq.core.access import ANONYMOUS, User
from batonmq.model.errors import NotAllowed, Refused
from batonmq.server import logins
from batonmq.server.logins import Logins, hash_password

ANN = schema.User(name="ann", password_hash=hash_password("sécret"), groups=("orders",))
BOB = schema.User(name="bob", password="plain")


def config(*users, anonymous=False):
    return schema.Config(users=users, allow_anonymous=anonymous)


@pytest.fixture(autouse=True)
def hashings(monkeypatch):
    """The thread of each Argon2 check."""
    threads, verify = [], logins._verify

    def counted(*arguments):
        threads.append(threading.current_thread())
        return verify(*arguments)

    monkeypatch.setattr(logins, "_verify", counted)
    monkeypatch.setattr(logins, "REFUSAL_SECONDS", 0.02)
    return threads


def outcomes(checker, attempts):
    async def run():
        checks = [checker.check(*attempt) for attempt in attempts]
        return await asyncio.gather(*checks, return_exceptions=True)

    return [str(each) if isinstance(each, Refused) else each for each in asyncio.run(run())]


def test_hashed_and_plain_passwords_log_in():
    got = outcomes(Logins(config(ANN, BOB)), [("ann", "sécret"), ("bob", "plain")])
    assert got == [User("ann", frozenset({"orders"})), User("bob", frozenset())]


def test_an_unknown_name_reads_like_a_wrong_password():
    attempts = [("ann", "x"), ("bob", "x"), ("eve", "x"), ("ann", None), ("ann", "\ud800")]
    got = outcomes(Logins(config(ANN, BOB)), attempts)
    assert set(got) == {"the user name or password is wrong; check both"}


def test_anonymous_access():
    assert outcomes(Logins(config(anonymous=True)), [("any", "thing")]) == [ANONYMOUS]
    none, wrong = outcomes(Logins(config(BOB, anonymous=True)), [(None, None), ("bob", "x")])
    assert none == ANONYMOUS and "wrong" in wrong
    assert "needs a login" in outcomes(Logins(config(BOB)), [("", "")])[0]
    assert "wrong" in outcomes(Logins(config()), [("any", "thing")])[0]


def test_a_thousand_equal_logins_cost_one_hash_off_the_loop(hashings):
    checker = Logins(config(ANN))
    assert {user.name for user in outcomes(checker, [("ann", "sécret")] * 1000)} == {"ann"}
    assert "wrong" in outcomes(checker, [("ann", "x")])[0]
    assert len(hashings) == 1 and hashings[0] is not threading.main_thread()


def test_a_flood_of_wrong_passwords_is_bounded_and_holds_up_no_other_user(hashings):
    cy = schema.User(name="cy", password_hash=ANN.password_hash)
    flood = [(name, str(n)) for n in range(500) for name in ("ann", "eve", f"guess{n}")]
    *refusals, user = outcomes(Logins(config(ANN, cy)), [*flood, ("cy", "sécret")])
    assert user.name == "cy"
    assert refusals[0::3] == refusals[1::3]  # A real name and a made-up one fare alike.
    assert len(hashings) == logins.MAX_ATTEMPTS_PER_NAME + 1


def test_reload_forgets_a_changed_password_and_keeps_an_unchanged_one(hashings):
    checker = Logins(config(ANN, BOB))
    ann, bob = outcomes(checker, [("ann", "sécret"), ("bob", "plain")])
    checker.reload(config(schema.User(name="ann", password_hash=ANN.password_hash)))
    assert outcomes(checker, [("ann", "sécret")]) == [checker.current(ann)]
    assert checker.current(ann).groups == frozenset() and len(hashings) == 1
    assert checker.current(bob) is None and checker.current(ANONYMOUS) is None
    checker.reload(config(schema.User(name="ann", password_hash=hash_password("new"))))
    old, new = outcomes(checker, [("ann", "sécret"), ("ann", "new")])
    assert "wrong" in old and new.name == "ann"


def test_a_user_removed_while_being_checked_is_refused():
    async def run():
        checker = Logins(config(ANN))
        checking = asyncio.create_task(checker.check("ann", "sécret"))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        checker.reload(config(BOB))
        await checking

    with pytest.raises(NotAllowed):
        asyncio.run(run())
