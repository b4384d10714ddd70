"""How two destination patterns relate."""

from batonmq.model.destination import covers, kind_of, name_of


def overlap(first: str, second: str) -> str | None:
    """The pattern of all that both match, if there is anything."""
    kind = kind_of(first)
    if kind != kind_of(second):
        return None
    ours, theirs, common = name_of(first).split("."), name_of(second).split("."), list[str]()
    while ours or theirs:
        if ours[:1] == [">"] or theirs[:1] == [">"]:
            return kind + ".".join(common + (theirs if ours[:1] == [">"] else ours))
        if not (ours and theirs) or (ours[0] != theirs[0] and "*" not in (ours[0], theirs[0])):
            return None
        word, other = ours.pop(0), theirs.pop(0)
        common.append(other if word == "*" else word)
    return kind + ".".join(common)


def overrides(exclusive: str, pattern: str, destination: str) -> bool:
    """Whether an exclusive rule has a say on `destination` beside the rule for `pattern`."""
    is_wider = exclusive != pattern and covers(exclusive, pattern)
    return not is_wider and overlap(exclusive, destination) is not None
