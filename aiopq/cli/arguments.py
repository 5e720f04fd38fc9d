"""Turns the JSON of `--args` into the types that a task's annotations name."""

import inspect
import json
from inspect import BoundArguments, Parameter
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from aiopq import Task


def parse_arguments(task: Task[..., Any, Any], text: str) -> BoundArguments:
    try:
        given = json.loads(text)
    except ValueError as error:
        raise ValueError(f"--args is not JSON: {error}") from None
    if not isinstance(given, list | dict):
        raise TypeError(f"--args must be a JSON array or object; for one argument, write [{text}]")
    try:
        signature = inspect.signature(task, eval_str=True)
        call = signature.bind(*given) if isinstance(given, list) else signature.bind(**given)
    except (TypeError, NameError) as error:
        raise TypeError(f"--args cannot be fitted to {task.name}: {error}") from None
    for name, value in call.arguments.items():
        call.arguments[name] = _convert(signature.parameters[name], value)
    return call


def _convert(parameter: Parameter, value: Any) -> Any:
    kind: Any = Any if parameter.annotation is Parameter.empty else parameter.annotation
    if parameter.kind is Parameter.VAR_POSITIONAL:
        kind = tuple[kind, ...]
    elif parameter.kind is Parameter.VAR_KEYWORD:
        kind = dict[str, kind]
    try:
        # As JSON, since only there does a strict type accept its text form.
        return TypeAdapter(kind).validate_json(json.dumps(value))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (parameter.name, *first["loc"])))
        raise ValueError(f"--args has a bad value for {place}: {first['msg']}") from None
    except PydanticUserError:
        raise TypeError(f"the argument {parameter} cannot be read from JSON") from None
