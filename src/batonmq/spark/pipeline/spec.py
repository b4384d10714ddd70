"""A pipeline's TOML file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from batonmq.config.convert import Converter
from batonmq.config.errors import ConfigError, Findings
from batonmq.config.schema import Section
from batonmq.config.toml_reader import parse_toml, read_text
from batonmq.config.units import Duration


class Broker(Section, frozen=True, kw_only=True):
    user: str | None = None
    password: str | None = None
    ca: str | None = None

    def login(self) -> dict[str, str]:
        given = {"user": self.user, "password": self.password, "ca": self.ca}
        return {name: value for name, value in given.items() if value is not None}


class Source(Broker, frozen=True, kw_only=True):
    url: tuple[str, ...]  # One for each group.
    destinations: tuple[str, ...]
    max_messages: int = 100_000  # In one batch.


class Decode(Section, frozen=True):
    format: Literal["raw", "text", "json", "map"] = "raw"
    schema: str | None = None


class Transform(Section, frozen=True):
    sql: str | None = None


class Sink(Broker, frozen=True, kw_only=True):
    path: str | None = None
    destination: str | None = None
    url: str | None = None  # With the source's login, the source's first group by default.


class Pipeline(Section, frozen=True, kw_only=True):
    name: str  # And that of its cursor.
    source: Source
    sink: Sink
    decode: Decode = Decode()
    transform: Transform = Transform()
    every: Duration = Duration(10)
    checkpoint: str = ""  # Once loaded, each directory is an absolute path or a URL.
    quarantine: str = ""


def load_pipeline(path: Path, defines: Mapping[str, str]) -> Pipeline:
    if not os.path.lexists(path):
        raise ConfigError(f"{path}: no such file; check the path")
    findings = Findings(str(path))
    try:
        tables = parse_toml(read_text(path))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    for section in ("source", "sink"):
        if section not in tables:
            raise ConfigError(f"{path}: there is no [{section}]; add one")
    pipeline = Converter({**os.environ, **defines}, findings).section(Pipeline, tables)
    if pipeline is not None and not findings.errors:
        pipeline = _completed(pipeline, path.absolute().parent)
        for key, problem in _problems(pipeline):
            findings.error(key, problem)
    if pipeline is None or findings.errors:
        raise ConfigError(". ".join(findings.errors))
    return pipeline


def _completed(pipeline: Pipeline, base: Path) -> Pipeline:
    def place(text: str) -> str:
        return (
            text.rstrip("/") if "://" in text else os.path.abspath(base / os.path.expanduser(text))
        )

    source, sink = pipeline.source, pipeline.sink
    if sink.path:
        sink = replace(sink, path=place(sink.path))
    elif sink.url is None and source.url:
        sink = replace(sink, url=source.url[0], **(source.login() | sink.login()))
    return replace(
        pipeline,
        source=replace(source, ca=source.ca and place(source.ca)),
        sink=replace(sink, ca=sink.ca and place(sink.ca)),
        checkpoint=place(pipeline.checkpoint or f"checkpoints/{pipeline.name}"),
        quarantine=place(pipeline.quarantine or f"quarantine/{pipeline.name}"),
    )


def _problems(pipeline: Pipeline) -> Iterator[tuple[str, str]]:
    source, decode, sink = pipeline.source, pipeline.decode, pipeline.sink
    if not pipeline.name.strip():
        yield "name", "is empty; give one, such as orders-to-lake"
    for key in ("url", "destinations"):
        if not getattr(source, key):
            yield f"source.{key}", "is empty; give at least one"
    if source.max_messages < 1:
        yield "source.max_messages", "must be 1 or more"
    if bool(sink.path) == bool(sink.destination):
        yield "sink", "give either path, for Parquet, or destination"
    if decode.format == "json" and not decode.schema:
        yield "decode.schema", 'missing; add one, such as schema = "id BIGINT, total DOUBLE"'
    if decode.format in ("raw", "text") and decode.schema:
        yield "decode.schema", 'has no use here; remove it, or set format = "json"'
    places = [f"{each}/" for each in (sink.path, pipeline.checkpoint, pipeline.quarantine) if each]
    if sum(one.startswith(other) for one in places for other in places) > len(places):
        yield "", "sink.path, checkpoint and quarantine overlap; give each its own directory"
