import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batonmq.model.errors import InvalidSelector
from batonmq.model.message import Message
from batonmq.model.selector import MAX_DEPTH, MAX_LENGTH, compile_selector
from batonmq.model.values import Byte, Float, Int

ORDER = Message(
    "queue://orders",
    persistent=True,
    priority=7,
    type="order",
    correlation_id="c1",
    group="g",
    id="ID:1",
    properties={
        "n": Int(7),
        "b": Byte(-2),
        "price": Float(2.5),
        "tag": "it's 100%",
        "digits": "12",
        "word": "true",
        "flag": True,
        "order": 1,
        "my-header": "x",
        "x-in-2": 3,
        "größe": 1,
        "nested": {"a": [1]},
        "nan": float("nan"),
    },
)


def verdict(text, message=ORDER, **options):
    """True, False or None: UNKNOWN is what neither a selector nor its negation matches."""
    if compile_selector(text, **options)(message):
        return True
    return False if compile_selector(f"NOT ({text})", **options)(message) else None


@pytest.mark.parametrize(
    "text",
    [
        "n = 7 AND price = 2.5 and b = -2",
        "n = 7.0 AND n = 0x7 AND n + 1 = 010 AND n = 7L AND price = 25e-1 AND price > .5f",
        "1 + n * 2 = 15 AND (1 + n) * 2 = 16 AND n / 2 = 3.5 AND n % 4 = 3 AND -n < +b",
        "n-b = 9 AND n-1 = 6 AND n-b*2 = 11 AND n - -1 = 8",
        "n BETWEEN 7 AND 8 AND n NOT BETWEEN 8 AND 9",
        "tag = 'it''s 100%' AND tag <> 'x'",
        "tag LIKE 'it_s%' AND tag LIKE '%!%' ESCAPE '!' AND tag NOT LIKE 'it.s%'",
        "digits IN ('1', '12') AND digits NOT IN ('2') AND b IN (1, -2)",
        "absent IS NULL AND nested IS NOT NULL",
        "flag AND flag = TRUE AND NOT FALSE",
        "absent = 1 OR n = 7",
        "FALSE AND FALSE OR TRUE",
        "order = 1 AND größe = 1",
        "my-header = 'x' AND my-header LIKE 'x' AND \"x-in-2\" = 3",
        "JMSPriority > 4 AND JMSType = 'order' AND JMSDeliveryMode = 'PERSISTENT'",
        "JMSCorrelationID = 'c1' AND JMSXGroupID = 'g' AND JMSMessageID = 'ID:1'",
        "n = 7 /* seven */ AND -- and\n flag",
        "9223372036854775807 + 1 = -9223372036854775808",
        "convert_string_expressions:digits > 10",
        " ",
    ],
)
def test_matches(text):
    assert compile_selector(text)(ORDER) is True


@pytest.mark.parametrize(
    "text",
    ["digits = 12", "digits > 10", "flag = 1", "word", "n LIKE '7'", "absent = 1 AND n = 8"]
    + ["nested = nested", "nan = nan", "N IS NOT NULL"],
)
def test_is_false(text):
    assert verdict(text) is False


@pytest.mark.parametrize(
    "text",
    ["absent = 1", "absent <> 1", "absent", "absent LIKE '%'", "absent IN ('a')", "n / 0 = 1"]
    + ["absent = 1 AND n = 7", "absent = 1 OR n = 8", "absent + 1 > 0", "tag * 2 = 1"]
    + ["absent BETWEEN 1 AND 2", "n % 0 = 1", "nested IN ('a')", "my - header = 0"],
)
def test_is_unknown(text):
    assert verdict(text) is None


@pytest.mark.parametrize(
    "text",
    ["digits > 9", "digits = 12.0", "digits * 2 = 24", "word", "word = TRUE", "digits IN (12)"],
)
def test_stomp_headers_compare_with_numbers_and_truth_values(text):
    assert verdict(text, numeric_strings=True) is True
    assert verdict(text) is not True


@pytest.mark.parametrize(
    "text",
    ["n =", "n == 1", "n = 1 order = 2", "(n = 1", "tag = 'open", "5", "'a'", "n + 1", "n = NULL"]
    + ["n > 'a'", "n AND 3", "n IN ()", "n IN (b)", "tag LIKE 'a' ESCAPE 'ab'", "n = 09", "\0"]
    + ["tag LIKE 'a' ESCAPE ''", "n = " + "9" * 5000, "XPATH '//a'", "-'a' = 1", "/* " * 9000]
    + ["(" * 20000 + "n = 1" + ")" * 20000, "NOT " * 10000 + "flag", "n = " + "- " * 9000 + "1"]
    + ["n = 1" + " " * MAX_LENGTH],
    ids=lambda text: text[:20],
)
def test_is_refused(text):
    with pytest.raises(InvalidSelector):
        compile_selector(text)


def test_long_flat_lists_and_the_deepest_nesting_work():
    assert verdict(" OR ".join(f"n = {i}" for i in range(3000, 0, -1)))
    assert verdict("digits IN (" + ",".join(f"'{i}'" for i in range(5000)) + ")")
    assert verdict("+".join(["n"] * 5000) + " = 35000")
    assert compile_selector("NOT " * MAX_DEPTH + "flag")(ORDER)


def test_like_does_not_backtrack():
    message = Message("queue://q", properties={"s": "a" * 100_000})
    assert verdict("s LIKE '" + "%a" * 500 + "%b%'", message) is False


@given(st.text("ab%_", max_size=7), st.text("ab\n", max_size=7))
def test_like_agrees_with_a_regular_expression(pattern, text):
    expected = re.fullmatch(pattern.replace("%", ".*").replace("_", "."), text, re.DOTALL)
    message = Message("queue://q", properties={"s": text})
    assert verdict(f"s LIKE '{pattern}'", message) is bool(expected)


WORDS = [*ORDER.properties, *"()=<+-*/%,", "<>", "NOT", "AND", "OR", "IN", "LIKE", "IS", "NULL"]


@given(st.lists(st.sampled_from([*WORDS, "0", "1e999", "'a'", "TRUE"]), max_size=7), st.booleans())
def test_any_text_is_refused_or_gives_a_verdict(words, numeric_strings):
    try:
        matches = compile_selector(" ".join(words), numeric_strings=numeric_strings)
    except InvalidSelector:
        return
    assert isinstance(matches(ORDER), bool)
