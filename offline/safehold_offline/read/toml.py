"""TOML in, a validated table out, and one clear error when it does not fit."""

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
        from safehold_offline.read.misfit import first_problem

        raise first_problem(source, schema, error) from error
