"""One claim's search, without the rest of `certify`."""

from safehold_offline.certify.schedule import provers_of
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.claims.claim import check_claim
from safehold_offline.jobs import Deadline
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.search.prover import Found


def verdict_on(name, path):
    """The checker's result if the search found a proof, and else the search's failure."""
    files = read_mission_files(Source.at(path))
    (claim,) = (one for one in mission_claims(files.mission) if one.name == name)
    (prover,) = provers_of([claim], files)
    found = prover.search(Deadline.after(300), 0)
    if not isinstance(found, Found):
        return found
    return found.failures.get(claim.part) or check_claim(claim, files.mission, found.parts).result
