"""What a user asks of the search for a system's certificates, and what follows from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safehold_offline.check.stochastic.drift_rules import RULES
from safehold_offline.model.certificates import MAX_K
from safehold_offline.model.mission import Shape
from safehold_offline.model.system import System
from safehold_runtime.errors import InputError

_INVARIANTS = ("invariant", "k-step-invariant")
_BY_SETS = ("reach", "statistical")
RULE_NAMES = (*_INVARIANTS, *RULES, "stepwise", "chernoff", *_BY_SETS)
_FINITE = ("linear-lower", "exponential-lower", "chernoff", *_BY_SETS)


@dataclass(frozen=True)
class Request:
    rule: str | None = None  # None: the cascade
    k: int | None = None
    shape: Shape | Literal["table"] = "auto"
    tighten: bool = False
    guided: bool = True  # train with the simulation-guided term
    statistical: bool = True  # seek such a bound, if nothing better is found
    scheduler: str | None = None  # of a Dask cluster, for reachable sets

    def require_fit(self, system: System, path: Path) -> None:
        """Raises InputError if the options contradict each other or the system."""
        rule, tabular = self.rule, self.shape == "table" or self.rule == "stepwise"
        takes_k = (rule is None and not tabular) or "k-step" in (rule or "")
        if rule is not None and rule not in RULE_NAMES:
            raise InputError(
                path, f"there is no rule {rule!r}", f"Use one of {', '.join(RULE_NAMES)}."
            )
        if not 1 <= (self.k or 1) <= (MAX_K if takes_k else 1):
            problem = f"k = {self.k} does not suit the {rule or 'stepwise'} rule"
            raise InputError(path, problem, f"Use a k-step rule, with k from 1 to {MAX_K}.")
        if tabular and (rule not in (None, "stepwise") or self.shape not in ("auto", "table")):
            problem = "tables and the stepwise rule go only with each other"
            raise InputError(path, problem, "Leave out --shape.")
        if tabular and len(system.states) > 2:
            problem = "has more than the two states that a table can hold"
            raise InputError(path, problem, "Use another rule or shape.")
        if rule == "chernoff" and self.shape != "auto":
            problem = "the chernoff rule has a shape of its own"
            raise InputError(path, problem, "Leave out --shape.")
        if rule in _FINITE and system.horizon is None:
            problem = f"has no horizon, which the {rule} rule needs"
            raise InputError(path, problem, "Set claim.horizon, or use infinite-lower.")
        if (system.goal or system.exact or rule in _BY_SETS) and not self._suits_sets:
            problem = "a goal or `exact` needs reachable sets, which take no shape or k"
            raise InputError(path, problem, "Leave out --rule, --shape and --k.")
        if rule == "reach" and not all(noise.bounded for noise in system.noises):
            problem = "has normal noise, which no reachable set can cover"
            raise InputError(path, problem, "Bound the noise, or use the statistical rule.")
        if rule == "statistical" and system.probability == 1:
            problem = "claims certainty, which no statistical bound can show"
            raise InputError(path, problem, "Set claim.probability below 1.")

    @property
    def _suits_sets(self) -> bool:
        return self.rule in (None, *_BY_SETS) and self.shape == "auto" and self.k is None

    def wants_reach(self, system: System) -> bool:
        bounded = system.horizon is not None and all(noise.bounded for noise in system.noises)
        return bounded and self._suits_sets and self.rule != "statistical"

    def wants_statistics(self, system: System) -> bool:
        possible = self.statistical and system.horizon is not None and system.probability < 1
        return possible and self._suits_sets and self.rule != "reach"

    def wants_only_sets(self, system: System) -> bool:
        return bool(system.goal or system.exact or self.rule in _BY_SETS)

    @property
    def steps(self) -> tuple[int, ...]:
        """The values of k to try for an invariant."""
        if self.k:
            return (self.k,)
        return {"invariant": (1,), "k-step-invariant": (2, 3)}.get(self.rule or "", (1, 2, 3))

    @property
    def network_shape(self) -> Shape:
        return "auto" if self.shape == "table" else self.shape

    @property
    def wants_invariant(self) -> bool:
        return self.rule in (None, *_INVARIANTS) and self.shape != "table"

    @property
    def wants_core(self) -> bool:
        return self.rule in (None, "stepwise", "infinite-lower", "k-step-lower")

    def wants_bounds(self, system: System) -> bool:
        """Only a table can show a probability of exactly 1, and only for a short horizon."""
        if self.rule or self.shape == "table":
            return self.rule not in _INVARIANTS
        might_be_certain = system.horizon is not None and self.wants_table(system)
        return system.probability < 1 or self.tighten or might_be_certain

    def wants_table(self, system: System) -> bool:
        if self.rule is None and self.shape == "auto":
            return len(system.states) <= 2 and (self.k or 1) == 1
        return self.rule == "stepwise" or self.shape == "table"

    def wants_chernoff(self, system: System) -> bool:
        """A table is tighter, where there can be one."""
        if self.rule or self.shape != "auto" or (self.k or 1) > 1:
            return self.rule == "chernoff"
        return system.horizon is not None and not self.wants_table(system)

    def rules(self, system: System, has_core: bool, doubtful: bool) -> list[str]:
        """The drift rules to try. Upper bounds come first if simulation doubts the claim."""
        if self.rule:
            return [self.rule] if self.rule in RULES else []
        stepped = (self.k or 1) > 1
        lower = ["k-step-lower" if stepped else "infinite-lower"] * has_core
        lower += ["exponential-lower"] * (system.horizon is not None)
        upper = ["k-step-upper" if stepped else "discounted-upper"]
        return upper + lower if doubtful else lower + upper * self.tighten
