"""Python's parser, for the two expression languages. Nothing is ever evaluated."""

import ast
import difflib
import warnings
from collections.abc import Callable

from safehold_runtime.errors import InputError

_SPLIT_IT = "Split it into named steps under [let]."


def parse_expression(
    text: str,
    max_characters: int,
    max_nesting: int,
    syntax: str,
    error: Callable[[str, str], InputError],
) -> ast.expr:
    """`syntax` says how to write one. `error` takes a problem and its remedy."""
    if len(text) > max_characters:
        raise error(f"is longer than {max_characters:,} characters", _SPLIT_IT)
    if "#" in text:
        raise error("holds a comment", "Put comments outside the quotes.")
    too_deep = error(f"is nested more than {max_nesting} deep", _SPLIT_IT)
    try:
        with warnings.catch_warnings(action="ignore"):
            root = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as cause:
        if "too many nested" in str(cause):
            raise too_deep from cause
        raise error(f"{shortened(text)} is not an expression", syntax) from cause
    except (RecursionError, MemoryError) as cause:
        raise too_deep from cause
    level: list[ast.AST] = [root]
    for _ in range(max_nesting + 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return root


def one_line(text: str) -> str:
    return " ".join(text.split())


def shortened(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def suggest(word: str, choices: list[str]) -> str:
    """A remedy for a name that is not among the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Use one of: {', '.join(choices)}." if choices else "Remove it."
