"""`${NAME}` in a setting's text."""

import re
from collections.abc import Mapping

from batonmq.config.errors import ConfigError

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{(?:\s*([\w.-]{1,100})\s*(?::-([^{}]*))?\})?")


def fill_placeholders(text: str, values: Mapping[str, str]) -> str:
    """One pass only, so a value that itself holds `${` stays as it is."""

    def value_of(found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            raise ConfigError(
                "a placeholder is malformed; write ${NAME}, ${NAME:-default}, or $${ for a plain ${"
            )
        if default is not None:
            return values.get(name) or default
        if name not in values:
            raise ConfigError(
                f"${{{name}}} has no value; set it in the environment, or pass -D {name}=VALUE"
            )
        return values[name]

    return _PLACEHOLDER.sub(value_of, text)
