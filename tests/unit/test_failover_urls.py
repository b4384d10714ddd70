import asyncio
import itertools

import pytest

from batonmq.client.errors import ConnectionLost, NotConnected
from batonmq.client.reconnect import ReconnectPolicy, Search
from batonmq.model.errors import NotAllowed
from batonmq.model.uri import InvalidUri, parse_composite

PAIR = "failover:(tcp://a:1,tcp://b:2)"


def policy(options="", url=PAIR):
    return ReconnectPolicy.of(parse_composite(f"{url}?{options}"))


@pytest.mark.parametrize(
    "text",
    [
        "failover:(tcp://a:1,tcp://b:2)?randomize=false",
        " failover://( tcp://a:1 , tcp://B:2, )?Randomize=false&amp;",
        "failover:tcp://a:1,tcp://b:2?randomize=false",
        "failover:(tcp://a:1?socket.enabledProtocols=x,y,tcp://b:2)?randomize=false",
    ],
)
def test_spellings(text):
    url = parse_composite(text)
    assert [uri.address for uri in url.members] == ["a:1", "b:2"]
    assert url.options == {"randomize": "false"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a:1",
        "failover:",
        "failover:()",
        "failover:(tcp://a:1",
        "failover:(tcp://a)",
        "tcp://a..b:1",
    ],
)
def test_malformed_urls_show_a_right_one(text):
    with pytest.raises(InvalidUri, match="write it as"):
        parse_composite(text)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("maxReconectAttempts=1", "did you mean maxReconnectAttempts"),
        ("randomize=maybe", "true or false"),
        ("timeout=soon", "whole number"),
        ("backOffMultiplier=0", "1 or more"),
        ("priorityURIs=tcp://c:3", "add it to the list"),
    ],
)
def test_wrong_options(options, problem):
    with pytest.raises(InvalidUri, match=problem):
        policy(options)


def test_options_of_the_java_client_alone_change_nothing():
    assert policy("jms.prefetchPolicy.all=1&nested.trace=true&trackMessages=true") == policy()


@pytest.mark.parametrize(
    ("options", "milliseconds"),
    [
        ("", [10, 20, 40, 80, 160, 320, 640, 1000, 1000]),
        ("initialReconnectDelay=100&backOffMultiplier=3&maxReconnectDelay=500", [100, 300, 500]),
        ("initialReconnectDelay=50&useExponentialBackOff=false", [50, 50, 50]),
    ],
)
def test_back_off(options, milliseconds):
    delays = itertools.islice(policy(options).delays(), len(milliseconds))
    assert [round(delay * 1000) for delay in delays] == milliseconds


def test_order():
    def firsts(options, lost=False):
        chosen = policy(options)
        return {chosen.order(chosen.brokers[0] if lost else None)[0].host for _ in range(100)}

    assert firsts("") == {"a", "b"}
    assert firsts("randomize=false") == firsts("priorityBackup=true") == {"a"}
    assert firsts("priorityBackup=true&priorityURIs=tcp://b:2") == {"b"}
    assert firsts("randomize=false", lost=True) == {"b"}


@pytest.mark.parametrize(
    ("url", "options", "at_start", "after_a_loss"),
    [
        (PAIR, "maxReconnectAttempts=0", 2, 0),
        (PAIR, "maxReconnectAttempts=3", 6, 6),
        (PAIR, "maxReconnectAttempts=2&startupMaxReconnectAttempts=4", 8, 4),
        ("tcp://a:1", "", 1, 0),
    ],
)
def test_an_attempt_is_one_pass_over_the_brokers(url, options, at_start, after_a_loss):
    chosen = policy(options, url)

    def dials(failed):
        tried = []

        async def dial(uri):
            tried.append(uri)
            raise ConnectionLost("refused")

        with pytest.raises(NotConnected):
            asyncio.run(Search(chosen, dial).find(failed))
        return len(tried)

    assert (dials(None), dials(chosen.brokers[0])) == (at_start, after_a_loss)


def test_a_broker_that_never_answers_does_not_hold_up_the_others():
    tried = []

    async def dial(uri):
        tried.append(uri.host)
        if uri.host == "a":
            await asyncio.Event().wait()
        if tried.count("b") < 3:
            raise ConnectionLost("still the standby")
        return uri

    assert asyncio.run(Search(policy("randomize=false"), dial).find()).host == "b"
    assert tried == ["a", "b", "b", "b"]


def test_a_wrong_login_is_not_tried_again():
    async def dial(uri):
        raise NotAllowed("wrong password")

    with pytest.raises(NotAllowed):
        asyncio.run(Search(policy(), dial).find())
