"""What can be wrong with a configuration."""

from dataclasses import dataclass, field

from batonmq.model.errors import BatonError


class ConfigError(BatonError):
    pass


@dataclass
class Findings:
    """All that reading one file turned up. Each line names the file and the key."""

    source: str
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    # What an XML file needs from elsewhere: the file is sound, but no broker starts without it.
    lacking: list[str] = field(default_factory=list)
    origins: dict[str, str] = field(default_factory=dict)  # Where in an XML file a key was set.

    def error(self, key: str, problem: object) -> None:
        self.errors.append(self._line(key, problem))

    def warn(self, key: str, problem: str) -> None:
        self.warnings.append(self._line(key, problem))

    def ignore(self, key: str, reason: str) -> None:
        self.ignored.append(self._line(key, reason))

    def lack(self, key: str, problem: object) -> None:
        self.lacking.append(self._line(key, problem))

    def _line(self, key: str, text: object) -> str:
        key = self.origins.get(key) or self.origins.get(key.partition(".")[0]) or key
        return f"{self.source}: {key}: {text}" if key else f"{self.source}: {text}"
