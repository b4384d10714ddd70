from hypothesis import given, settings
from hypothesis import strategies as st

from batonmq.core.patterns import PatternIndex
from batonmq.model.destination import QUEUE, TOPIC, covers

names = st.builds(
    lambda kind, words: kind + ".".join(words),
    st.sampled_from([TOPIC, TOPIC, QUEUE]),
    st.lists(st.sampled_from(["a", "b", "", "*", ">"]), min_size=1, max_size=3),
)


@settings(deadline=None)
@given(st.lists(names, unique=True, max_size=30), st.lists(names, min_size=1))
def test_the_index_agrees_with_trying_every_pattern(patterns, destinations):
    index = PatternIndex()
    for pattern in patterns:
        index.add(pattern, pattern)
    while patterns:
        for destination in destinations:
            expected = sorted(each for each in patterns if covers(each, destination))
            assert sorted(index.covering(destination)) == expected
        gone = patterns.pop()
        index.remove(gone, gone)
    assert not index._children
