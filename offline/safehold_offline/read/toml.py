"""TOML in, a validated table out, and one clear error when it does not fit."""

import difflib
import tomllib
from decimal import Decimal
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError

MAX_TOML_BYTES = 1 << 20


class Table(BaseModel):
    """A TOML table in which an unknown key is an error. Decimals arrive as `Decimal`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


T = TypeVar("T", bound=Table)


def read_toml(source: Source, schema: type[T]) -> T:
    return validated(source, parse_toml(source), schema)


def parse_toml(source: Source) -> dict[str, Any]:
    try:
        return tomllib.loads(source.text(MAX_TOML_BYTES), parse_float=Decimal)
    except (ValueError, ArithmeticError) as error:
        cause = str(error).partition("; use sys.")[0]  # advice for programmers, on long integers
        raise InputError(source.path, f"is not valid TOML: {cause}", "Mend that line.") from error
    except RecursionError as error:
        raise InputError(source.path, "is nested too deeply", "Flatten it.") from error


def validated(source: Source, content: object, schema: type[T]) -> T:
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise _first_problem(source, schema, error) from error


def suggest(word: str, choices: list[str]) -> str:
    """A remedy for a name that is not among the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Use one of: {', '.join(choices)}." if choices else "Remove it."


def _first_problem(source: Source, schema: type[Table], error: ValidationError) -> InputError:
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
    if not (isinstance(schema, type) and issubclass(schema, Table)):
        step = getattr(schema, "__origin__", None) in (dict, list, tuple)
        if step and not path:
            return []
        inner = getattr(schema, "__args__", ())
        return [key for one in inner for key in _keys(one, path[step:])]
    fields = {info.alias or name: info.annotation for name, info in schema.model_fields.items()}
    return _keys(fields.get(str(path[0])), path[1:]) if path else list(fields)
