"""Sets of states as conditions in the user's own names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from safehold_offline.dar.engine.rounds import Dar
from safehold_offline.dar.engine.states import Invariant, Limit, Pattern, States
from safehold_offline.model.circuits import Field, Legend

_MOST_CODES_LISTED = 4096
_MOST_RANGES = 3


@dataclass(frozen=True)
class _Bits:
    """For a number whose matching values are too scattered to list."""

    mask: int
    value: int


_Term = dict[int, frozenset[int] | _Bits]  # what some fields, by position, must hold


class Words:
    """Codes that stand for no value are left out: a mode file's circuit never holds one."""

    def __init__(self, legend: Legend) -> None:
        self._fields = legend.state
        self._position = {bit: i for i, field in enumerate(legend.state) for bit in field.bits}

    def conditions(self, invariant: Invariant) -> list[str]:
        """The invariant holds where all of these do."""
        plain = [pattern for one in invariant.excluded if len(one) == 1 for pattern in one[0]]
        plain += [dict(limit.guard) for limit in invariant.limits if not limit.parts]
        lines = [self._not(term) for term in self._terms(plain)]
        lines += self._limits([limit for limit in invariant.limits if limit.parts])
        lines += [f"not ({self._inside(one)})" for one in invariant.excluded if len(one) != 1]
        return [line for line in lines if line != "not (false)"] or ["true"]

    def sequences(self, dar: Dar) -> list[str]:
        """The round that has just ended."""
        system, last = dar.system, dar.forward.last
        ending = f", then a {dar.fixpoint} fixpoint" if dar.fixpoint else ""
        lines = [f"round {last - 1}: {dar.strengthening} strengthening{ending}"]
        given = system.invariant([])
        if last == 1 and (facts := self.conditions(given)) != ["true"]:
            lines.append(f"  found beforehand, and part of every F: {' and '.join(facts)}")
        for level in range(last + 1):
            excluded = system.states([frozenset(dar.forward.excluded(level))])
            conditions = self.conditions(Invariant(given.latches, [excluded]))
            lines.append(f"  F[{level}]  {' and '.join(conditions)}")
        for level, region in enumerate(dar.backward.regions):
            others = self._inside(system.states(region))
            lines.append(f"  B[{level}]  failed" + ("" if others == "false" else f", or {others}"))
        return lines

    def _limits(self, limits: list[Limit]) -> Iterator[str]:
        guards: defaultdict[str, list[Pattern]] = defaultdict(list)
        for limit in limits:
            # The sum is turned so that its first counter is added.
            (turn, first), *rest = sorted(limit.parts, key=lambda part: -part[0])
            total = self._name(first) + "".join(
                f" {'+' if sign == turn else '-'} {self._name(counter)}" for sign, counter in rest
            )
            bound = f"{total} {'<=' if turn > 0 else '>='} {turn * limit.most}"
            guards[bound].append(dict(limit.guard))
        for bound, patterns in guards.items():
            guard = self._inside([patterns])
            yield bound if guard == "true" else f"implies({guard}, {bound})"

    def _name(self, counter: range) -> str:
        return self._fields[self._position[counter.start]].name

    def _inside(self, states: States) -> str:
        unions = [[self._all(term) for term in self._terms(patterns)] for patterns in states]
        if not all(unions):
            return "false"
        texts = list(dict.fromkeys(" or ".join(union) for union in unions if "true" not in union))
        return texts[0] if len(texts) == 1 else " and ".join(f"({one})" for one in texts) or "true"

    def _terms(self, patterns: Iterable[Pattern]) -> list[_Term]:
        terms = [term for term in map(self._term, patterns) if frozenset() not in term.values()]
        for position in sorted({position for term in terms for position in term}):
            if self._fields[position].values != range(2):
                terms = _joined(terms, position)
        distinct = {frozenset(self._binding(term).items()): None for term in terms}
        return [dict(sorted(items, key=lambda item: item[0])) for items in distinct]

    def _binding(self, term: _Term) -> _Term:
        return {
            position: codes
            for position, codes in term.items()
            if isinstance(codes, _Bits) or len(codes) < len(self._fields[position].values)
        }

    def _term(self, pattern: Pattern) -> _Term:
        term: _Term = {}
        for position, latches in groupby(sorted(pattern), key=self._position.__getitem__):
            field = self._fields[position]
            weights = {latch: 1 << latch - field.bits.start for latch in latches}
            mask = sum(weights.values())
            value = sum(weight for latch, weight in weights.items() if pattern[latch])
            term[position] = _Bits(mask, value)
            if len(field.values) <= _MOST_CODES_LISTED:
                codes = frozenset(one for one in range(len(field.values)) if one & mask == value)
                if not isinstance(field.values, range) or len(_ranges(codes)) <= _MOST_RANGES:
                    term[position] = codes
        return term

    def _all(self, term: _Term) -> str:
        return " and ".join(_holds(self._fields[i], codes) for i, codes in term.items()) or "true"

    def _not(self, term: _Term) -> str:
        match list(term.items()):
            case [(position, frozenset(codes))]:
                field = self._fields[position]
                return _holds(field, frozenset(range(len(field.values))) - codes)
        return f"not ({self._all(term)})"


def _joined(terms: list[_Term], position: int) -> list[_Term]:
    """Terms that differ only in the codes that they list for this field become one."""
    joined: dict[object, _Term] = {}
    for term in terms:
        codes = term.get(position)
        listed = isinstance(codes, frozenset)
        rest = frozenset(item for item in term.items() if not listed or item[0] != position)
        first = joined.setdefault((listed, rest), term)
        if isinstance(codes, frozenset) and isinstance(others := first[position], frozenset):
            first[position] = codes | others
    return list(joined.values())


def _holds(field: Field, codes: frozenset[int] | _Bits) -> str:
    name, values = field.name, field.values
    if isinstance(codes, _Bits):
        return f"{name} & {codes.mask:#b} == {codes.value:#b}"
    chosen = [values[code] for code in sorted(codes)]
    if isinstance(chosen[0], bool):
        return name if chosen[0] else f"not {name}"
    if len(chosen) == 1:
        return f"{name} == {chosen[0]}"
    if isinstance(values, range):
        parts = [_between(name, low, high, len(values) - 1) for low, high in _ranges(codes)]
        return parts[0] if len(parts) == 1 else f"({' or '.join(parts)})"
    if len(chosen) == len(values) - 1:
        return f"{name} != {next(value for value in values if value not in chosen)}"
    return f"{name} in ({', '.join(map(str, chosen))})"


def _between(name: str, low: int, high: int, highest: int) -> str:
    if low == high:
        return f"{name} == {low}"
    if low == 0:
        return f"{name} <= {high}"
    return f"{name} >= {low}" if high == highest else f"{low} <= {name} <= {high}"


def _ranges(codes: frozenset[int]) -> list[tuple[int, int]]:
    lows = sorted(code for code in codes if code - 1 not in codes)
    return list(zip(lows, sorted(code for code in codes if code + 1 not in codes), strict=True))
