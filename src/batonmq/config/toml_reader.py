"""A TOML file, however an editor saved it, as plain tables."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any, Final

from batonmq.config.errors import ConfigError
from batonmq.config.units import MB, format_size

MAX_FILE_SIZE: Final = 16 * MB

_ENCODINGS: Final = (  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_WESTERN_XML = re.compile(rb"\s*<\?xml[^>]*(iso-8859-1[\"']|1252|latin-?1)", re.IGNORECASE)
_REMEDIES: Final = (
    ("[\u201c\u201d\u2018\u2019]", "replace its curly quotes with straight ones"),
    ("[\u00a0\u200b\ufeff]", "it holds an invisible character, so type it again"),
    ("^```", "remove the lines of backticks that were copied with it"),
    (r"\\", "put text with backslashes in single quotes"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
    (r"=\s*[^\s\"'\[{]", 'put text, sizes and durations in quotes, as in lease = "3s"'),
)


def read_text(path: Path, fallback: str | None = None) -> str:
    """What is not UTF-8 is read as its XML declaration says, or else as `fallback`."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_SIZE + 1)
    except FileNotFoundError:
        raise ConfigError("no such file; check the path, or run `batonmq create DIR`") from None
    except OSError as error:
        raise ConfigError(f"cannot read it ({error.strerror}); check its path and rights") from None
    if len(raw) > MAX_FILE_SIZE:
        raise ConfigError(f"larger than {format_size(MAX_FILE_SIZE)}; name a configuration file")
    encoding = next((name for marks, name in _ENCODINGS if raw.startswith(marks)), "utf-8-sig")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        if _WESTERN_XML.match(raw):
            fallback = "cp1252"
        if fallback is None:
            line = raw.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"line {line} is not UTF-8; save the file as UTF-8") from None
        text = raw.decode(fallback, "replace")
    if "\0" in text:
        raise ConfigError("it holds NUL bytes; save the file as UTF-8 text")
    return re.sub("\r+\n?", "\n", text).removesuffix("\x1a")


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line itself is never shown: it may hold a password.
        raise ConfigError(f"not valid TOML: {error}; {_remedy(text, str(error))}") from None
    except (RecursionError, ValueError):
        raise ConfigError("a value is too long or too deeply nested; simplify it") from None


def _remedy(text: str, error: str) -> str:
    if error.startswith(("Cannot overwrite", "Cannot declare")):
        return "give each key and each [section] once"
    found = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    remedies = (remedy for pattern, remedy in _REMEDIES if re.search(pattern, line))
    return next(remedies, 'write key = "value", and close each quote and bracket')
