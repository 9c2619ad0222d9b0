"""Says what is wrong with a table that does not fit its schema."""

from typing import Any

from pydantic import BaseModel, ValidationError

from safehold_offline.read.sources import Source
from safehold_offline.read.syntax import suggest
from safehold_runtime.errors import InputError


def first_problem(source: Source, schema: type[BaseModel], error: ValidationError) -> InputError:
    # A misspelt key is reported both as unknown and as missing; the first is the cause.
    found = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    path = found["loc"]
    place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    keys = _keys(schema, path)
    table = f"a table, with keys from: {', '.join(keys)}" if keys else "a table of name = value"
    if found["type"] == "extra_forbidden":
        problem, remedy = "this key is not known", suggest(str(path[-1]), _keys(schema, path[:-1]))
        if len(path) > 1 and path[-1] in _keys(schema, ()):
            remedy = "It belongs at the top of the file, above the first [table]."
    elif found["type"] == "missing":
        problem, remedy = "this is missing", f"Add it: {table}." if keys else "Add it."
        if path == ("format",):
            remedy = "Make the file's first line: format = 1"
    elif found["type"] in ("model_type", "dict_type"):
        problem, remedy = "this is not a table", f"Write {table}."
    elif found["type"] == "too_short" and not found["input"]:
        problem, remedy = "this is empty", "Give it at least one entry."
    else:
        message = found["msg"].removeprefix("Value error, ")
        problem = message if message.startswith("NaN") else message[0].lower() + message[1:]
        remedy = "Correct that value."
    return InputError(source.path, problem, remedy, place)


def _keys(schema: Any, path: tuple[int | str, ...]) -> list[str]:
    """The keys that the table at this path may have."""
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        step = getattr(schema, "__origin__", None) in (dict, list, tuple)
        if step and not path:
            return []
        inner = getattr(schema, "__args__", ())
        return [key for one in inner for key in _keys(one, path[step:])]
    fields = {info.alias or name: info.annotation for name, info in schema.model_fields.items()}
    return _keys(fields.get(str(path[0])), path[1:]) if path else list(fields)
