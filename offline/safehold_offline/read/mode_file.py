"""The tables and keys of a mode file. docs/mode-logic.md says what they mean."""

import keyword
import re
from collections import Counter as Tally
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    StrictBool,
    model_validator,
)

from safehold_offline.read.fields import Format
from safehold_offline.read.toml import Table

MAX_NUMBER = 2**31 - 1
MAX_VALUES = 255  # of an enum: with "none", the commands then fill the board's eight bits
RESERVED = ("true", "false", "next", "implies")


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError(f"{text!r} is not a name: use letters, digits and _, and no digit first")
    if keyword.iskeyword(text) or text in RESERVED:
        raise ValueError(f"{text!r} is a word of the language, so it cannot be a name")
    return text


def _label(text: str) -> str:
    if not re.fullmatch(r"\w[\w -]{0,79}", text):
        raise ValueError("a property's name has up to 80 letters, digits, spaces, _ and -")
    return text


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_VALUES:
        raise ValueError(f"this lists more than the limit of {MAX_VALUES} names")
    for name, count in Tally(names).items():
        if count > 1:
            raise ValueError(f"{name!r} is listed twice")
    return names


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _some(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("this list is empty")
    return names


def _input_values(value: Any) -> tuple[bool, ...] | range | tuple[str, ...]:
    match value:
        case "flag":
            return (False, True)
        case [int(low), int(high)] if type(low) is type(high) is int:
            if not -MAX_NUMBER <= low <= high <= MAX_NUMBER:
                raise ValueError(f"a range is [lowest, highest], within {MAX_NUMBER:,} of zero")
            return range(low, high + 1)
        case [_, *_] if all(isinstance(one, str) for one in value):
            return _distinct(tuple(map(_name, value)))
    raise ValueError('an input is "flag", whole numbers such as [0, 7], or a list of names')


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed), AfterValidator(_distinct)]
SomeNames = Annotated[Names, AfterValidator(_some)]
Count = Annotated[int, Field(strict=True, ge=0, le=MAX_NUMBER)]
# `true` and `0` need no quotes.
Expression = Annotated[str, BeforeValidator(lambda one: str(one) if isinstance(one, int) else one)]


class Board(Table):
    wheels: Names = ()
    monitors: dict[Name, Names] = Field(default_factory=dict)


class Flag(Table):
    initial: StrictBool = False
    set: Expression = "false"
    clear: Expression = "false"


class Counter(Table):
    max: Count
    initial: Count = 0
    up: Expression = "false"
    down: Expression = "false"
    clear: Expression = "false"

    @model_validator(mode="after")
    def _starts_in_range(self) -> Self:
        if self.initial > self.max:
            raise ValueError("'initial' is above 'max'")
        return self


class Enum(Table):
    values: SomeNames
    initial: Name | None = None
    next: Expression | None = None


class Transition(Table):
    sources: SomeNames | None = Field(None, alias="from")
    to: Name
    when: Expression = "true"
    assign: dict[str, Expression] = Field(default_factory=dict)


class Requirement(Table):
    always: Expression | None = None
    when: Expression | None = None
    then: Expression | None = None
    within: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _invariant(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"always": value}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.model_fields_set not in ({"always"}, {"when", "then", "within"}):
            raise ValueError("a property is one condition, or has 'when', 'then' and 'within'")
        return self


class ModeFile(Table):
    format: Format
    modes: SomeNames
    initial: Name | None = None
    commands: Names = ()
    board: Board | None = None
    inputs: dict[Name, Annotated[Any, PlainValidator(_input_values)]] = Field(default_factory=dict)
    let: dict[Name, Expression] = Field(default_factory=dict)
    flags: dict[Name, Flag] = Field(default_factory=dict)
    counters: dict[Name, Counter] = Field(default_factory=dict)
    enums: dict[Name, Enum] = Field(default_factory=dict)
    transitions: tuple[Transition, ...] = ()
    outputs: dict[Name, Expression] = Field(default_factory=dict)
    assumptions: dict[str, Expression] = Field(default_factory=dict)
    properties: dict[Annotated[str, AfterValidator(_label)], Requirement] = Field(
        default_factory=dict
    )
