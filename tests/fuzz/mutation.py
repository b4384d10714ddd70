"""Changes that keep text well formed more often than flipping its bytes does."""

import ast
import random
import re
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "src/batonmq"
AWKWARD = [
    *("", " ", "-1", "0", "1e999", "nan", "inf", "9" * 30, "9" * 400, "9" * 5000, "²", "٣"),
    *("true", "${x}", "${", "#{", "#x", "*", ">", ",", ".", "/", "~x", "%00", "\\u0000", "[", "("),
    *("://", "tcp://[", "tcp://127.0.0.1:99999", "queue://", "a" * 300, "file:", "\U0001f600"),
]
_PROSE = re.compile(r"\b(the|a|is|it|and|or|of|to) ")
_VALUE = re.compile(r"""(?<=")[^"<>=\n]*(?=")|(?<=>)[^<>\n]+(?=<)|(?<==)[^&"\n]*|[\w.-]+""")


def words_in(vocabulary):
    """The words in the strings and field names of those sources."""
    words = set()
    for pattern in vocabulary:
        for path in SOURCES.glob(pattern if pattern.endswith(".py") else f"{pattern}/*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    words.add(node.target.id.lower())
                elif isinstance(node, ast.Constant) and not _PROSE.search(str(node.value)):
                    words.update(re.findall(r"[$#/\w][\w.+:/-]{1,60}", str(node.value), re.ASCII))
    return sorted(words)


def reword(data, words, seed):
    chance, text = random.Random(seed), data.decode(errors="surrogateescape")
    word, other = chance.choice(words), chance.choice(words)
    value = chance.choice(chance.choice((AWKWARD, AWKWARD, words)))
    places = [found.span() for found in _VALUE.finditer(text)] or [(0, 0)]
    tags = [found.end() for found in re.finditer(r"<\w[\w:-]*", text)]
    if tags and chance.random() < 0.25:
        places, value = [(at, at) for at in tags], f' {word}="{value}"'
    elif tags and chance.random() < 0.3:
        places = [(found.end(),) * 2 for found in re.finditer(">", text)] or places
        value = chance.choice((f"<{word}>{value}</{word}>", f'<{word} {other}="{value}"/>'))
    elif " = " in text and chance.random() < 0.3:
        places = [found.span() for found in re.finditer("\n", text)] or places
        value = chance.choice((f'\n{word} = "{value}"\n', f"\n{word} = {value}\n", f"\n[{word}]\n"))
    start, end = chance.choice(places)
    return (text[:start] + value + text[end:]).encode(errors="surrogateescape")
