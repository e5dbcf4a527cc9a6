"""Makes a function a tool. Its signature is the input schema, and its docstring the description."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from policyfs.mcp import limits
from policyfs.mcp.errors import ToolError, shown

Json = dict[str, Any]

Path = Annotated[
    str, Field(description="An absolute path, or one relative to the first allowed directory")
]
Pattern = Annotated[str, Field(max_length=limits.PATTERN_CHARACTERS, pattern=r"^[^\x00]*$")]
Patterns = Annotated[tuple[Pattern, ...], Field(max_length=limits.LIST_ITEMS)]

STRING: Json = {"type": "string"}
READS: Json = {"readOnlyHint": True, "openWorldHint": False}


def changes(*, idempotent: bool, destructive: bool) -> Json:
    hints = {"idempotentHint": idempotent, "destructiveHint": destructive}
    return {**READS, "readOnlyHint": False, **hints}


def object_of(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


class Result(NamedTuple):
    """For a tool that returns more than one text."""

    content: list[Json]
    structured: Json


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


Function = TypeVar("Function", bound=Callable[..., str | Result])


class Tool:
    def __init__(
        self, function: Callable[..., str | Result], title: str, hints: Json, output: Json
    ) -> None:
        self.function = function
        self.only_reads: bool = hints["readOnlyHint"]
        self._described = {
            "name": function.__name__,
            "title": title,
            "description": " ".join((function.__doc__ or "").split()),
            "outputSchema": output,
            "annotations": hints,
        }

    @functools.cached_property
    def _arguments(self) -> type[BaseModel]:
        _workspace, *parameters = inspect.signature(self.function).parameters.values()
        fields: Json = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default)
            for each in parameters
        }
        # A misspelt dryRun must not go ahead and change the file.
        config = ConfigDict(extra="ignore" if self.only_reads else "forbid")
        return create_model("Arguments", __config__=config, **fields)

    @functools.cached_property
    def description(self) -> Json:
        schema = self._arguments.model_json_schema()
        return {**self._described, "inputSchema": _plain(schema, schema.pop("$defs", {}))}

    def checked(self, arguments: Mapping[str, Any]) -> Json:
        try:
            return vars(self._arguments.model_validate(arguments))
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]]
            name = self.function.__name__
            raise ToolError(shown(f"Invalid arguments for {name}: {'; '.join(faults)}")) from None


TOOLS: dict[str, Tool] = {}


def tool(title: str, hints: Json, output: Json | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TOOLS[function.__name__] = Tool(function, title, hints, output or object_of(content=STRING))
        return function

    return register


def _plain(schema: Json, definitions: Json) -> Json:
    """Without references and nullable unions, which several model providers reject."""
    schema = dict(schema)
    if "$ref" in schema:
        schema |= definitions[schema.pop("$ref").rpartition("/")[2]]
    if "anyOf" in schema:
        schema |= schema.pop("anyOf")[0]
    if "items" in schema:
        schema["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        properties = schema["properties"].items()
        schema["properties"] = {name: _plain(each, definitions) for name, each in properties}
    noise = ("title", "pattern")
    return {key: value for key, value in schema.items() if key not in noise and value is not None}
