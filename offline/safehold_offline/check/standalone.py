"""Checks evidence that comes with no bundle. Each checker is imported only for its own kind."""

from safehold_offline.model.evidence import Evidence
from safehold_offline.model.stated import as_stated
from safehold_offline.model.verdict import Absent, Checked, Damaged


def check_standalone(evidence: Evidence) -> list[Checked]:
    # Of the others, a part can be proved though the whole is not.
    is_whole = evidence.kind in ("certify", "verify")
    if is_whole and (stated := as_stated(" meets ".join(evidence.subjects), evidence.stated())):
        return [stated]
    match evidence.kind:
        case "barrier":
            from safehold_offline.check.stochastic.barrier import check_barrier as check
        case "verify":
            from safehold_offline.check.network.verify import check_verify as check
        case "prove":
            from safehold_offline.check.circuit.prove import check_prove as check
        case "certify":
            raise Absent("there is no bundle: certify writes none if a required claim fails")
        case _:
            raise Damaged("the evidence is of no known kind")
    return check(evidence)
