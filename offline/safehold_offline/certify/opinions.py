"""Asks Marabou about the proved claims that involve no plant and are piecewise linear."""

import logging
from dataclasses import replace

from safehold_offline.check.claims.claim import Claim, Parts, SplitClaim
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.cache import Cache, Entry, key_of
from safehold_offline.model.mission import Mission
from safehold_offline.model.proof_file import decode_proof
from safehold_offline.networks.marabou import Agrees, Opinion, Witness, second_opinion
from safehold_offline.networks.marabou_query import curved_operator

_log = logging.getLogger("safehold")
_SECONDS = 30.0  # for each claim


def marabou_on(
    claim: Claim, mission: Mission, parts: Parts, workers: Workers, cache: Cache, deadline: Deadline
) -> str:
    """A remembered agreement cannot be checked, but no verdict rests on it either."""
    if not (isinstance(claim, SplitClaim) and claim.about_a_network()):
        return ""
    obligation = claim.obligation(mission, parts)
    if curved_operator(obligation.graph):
        return ""
    key = key_of("Marabou", replace(obligation, name=""))
    opinion: Opinion = Agrees()
    if cache.load(key) is None:
        patience = deadline.share(1 / 2).within(_SECONDS)
        opinion = second_opinion(obligation, workers, patience, decode_proof(parts[claim.part]))
        if isinstance(opinion, Agrees):
            cache.save(key, Entry(parts={}))
    if isinstance(opinion, Witness):
        raise RuntimeError(f"{claim.name} was proved, and yet {opinion.text}")
    _log.info("%s: %s", claim.name, opinion.text)
    return opinion.text
