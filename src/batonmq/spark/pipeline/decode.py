"""Adds to messages their decoded `body`, and the `reason` why one does not decode."""

from typing import Final

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from batonmq.config.errors import ConfigError
from batonmq.model.errors import BatonError
from batonmq.spark.pipeline.spec import Decode
from batonmq.spark.session import plain_errors

_UNPARSED: Final = "_batonmq_unparsed"


def parse_schema(decode: Decode) -> StructType | None:
    """Needs a session."""
    if decode.schema is None:
        return None
    advice = 'write it as "id BIGINT NOT NULL, total DOUBLE"'
    try:
        with plain_errors():
            schema = DataType.fromDDL(decode.schema)
    except BatonError as error:
        raise ConfigError(f"decode.schema: {error}; {advice}") from None
    if not isinstance(schema, StructType):
        raise ConfigError(f"decode.schema names no fields; {advice}")
    return schema


def decoded(messages: DataFrame, form: str, schema: StructType | None) -> DataFrame:
    if form == "raw":
        return messages.withColumn("reason", F.lit(None).cast("string"))
    kind, text = F.col("bodyType"), F.col("value").cast("string")
    reason = F.when(F.col("value").isNull(), "it has no body").when(
        kind != "map" if form == "map" else kind.isin("object", "malformed"),
        F.concat(F.lit("its body type is "), kind),
    )
    reason = reason.when(~F.is_valid_utf8(text), "it is not UTF-8 text")
    if form == "text":
        return messages.withColumns({"body": text, "reason": reason})
    if schema is None:
        body = F.from_json(text, "map<string,string>")
        return messages.withColumns({"body": body, "reason": reason})
    return _structured(messages, text, schema, reason)


def _structured(messages: DataFrame, text: Column, schema: StructType, reason: Column) -> DataFrame:
    wider = StructType([*schema.toNullable().fields]).add(_UNPARSED, "string")
    options = {"columnNameOfCorruptRecord": _UNPARSED, "allowSingleQuotes": "false"}
    body = F.col("body")

    def in_array(ending: str) -> Column:
        return F.json_array_length(F.concat(F.lit("["), text, F.lit(ending)))

    # Spark ignores what follows the first value. Nothing that follows can pass both of these.
    is_one_object = in_array("]").eqNullSafe(1) & in_array(",0]").eqNullSafe(2)
    reason = reason.when(~(is_one_object & text.rlike(r"^\s*\{")), "it is not one JSON object")
    reason = reason.when(body[_UNPARSED].isNotNull(), "its JSON does not fit the schema")
    for field in schema.fields:
        if not field.nullable:
            reason = reason.when(body[field.name].isNull(), f"field {field.name} is missing")
    parsed = messages.withColumn("body", F.from_json(text, wider, options))
    return parsed.withColumn("reason", reason).withColumn("body", body.dropFields(_UNPARSED))
