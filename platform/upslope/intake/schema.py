"""The experiment's JSON Schema, for editors. It describes one layer as it is written, not the merged result."""

from collections.abc import Callable
from typing import Any, cast

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from upslope_evidence.experiment import Experiment

PROBE = "probe"


def experiment_schema() -> dict[str, Any]:
    schema = Experiment.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "Upslope experiment"}


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Short forms are found by trying each validator on a string, so that a new one needs nothing here."""
        full = super().function_before_schema(schema)
        expanded = cast(Callable[[Any], Any], schema["function"]["function"])(PROBE)
        if expanded == [PROBE]:
            short = full["items"]
        elif isinstance(expanded, dict) and PROBE in expanded.values():
            short = next(full["properties"][name] for name, value in expanded.items() if value == PROBE)
        else:
            return full
        return full | {"type": [full["type"], "string"], "if": {"type": "string"}, "then": short}

    def model_fields_schema(self, schema: core_schema.ModelFieldsSchema) -> JsonSchemaValue:
        """Another layer may give any key, and null takes one back to its default."""
        fields = super().model_fields_schema(schema)
        fields.pop("required", None)
        return fields | {"properties": {name: _or_null(each) for name, each in fields["properties"].items()}}

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        mapping = super().dict_schema(schema)
        if patterns := mapping.get("patternProperties"):
            mapping |= {"patternProperties": {name: _or_null(each) for name, each in patterns.items()}}
            return mapping | {"additionalProperties": False}
        values = mapping["additionalProperties"]
        return mapping | {"additionalProperties": _or_null(values) if isinstance(values, dict) else values}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def _or_null(schema: JsonSchemaValue) -> JsonSchemaValue:
    notes: dict[str, Any] = {name: schema[name] for name in ("default", "description") if name in schema}
    choices = schema.get("anyOf") or [{name: value for name, value in schema.items() if name not in notes}]
    return {"anyOf": choices if {"type": "null"} in choices else [*choices, {"type": "null"}], **notes}
