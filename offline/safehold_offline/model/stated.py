"""The verdicts that evidence may state of itself."""

from safehold_offline.model.verdict import Checked, Refuted, Unknown
from safehold_runtime.verdict import Word


def as_stated(name: str, verdict: Word | None) -> Checked | None:
    """The answer on a claim that its evidence does not even try to prove."""
    if verdict is Word.REFUTED:
        why = "the search found a counterexample, which is no part of the evidence"
        return Checked(name, Refuted(why))
    undecided = Checked(name, Unknown("the search did not decide it"))
    return undecided if verdict is Word.UNKNOWN else None
