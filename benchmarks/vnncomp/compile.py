"""Runs each kind of search once, so that no instance's time goes on compiling."""

from dataclasses import replace

import numpy as np

from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Obligation
from safehold_offline.networks.reference import bounds_at
from safehold_offline.search.branch import prove_by_branching, prove_on_boxes
from safehold_offline.search.split import prove
from safehold_runtime.graph import Op

for inputs in (2, 2000):
    builder = Builder(inputs)
    hidden = builder.apply(Op.RELU, builder.input - 0.5, exact=True)
    graph = builder.finish(builder.dense(hidden - builder.input, np.ones(inputs), -1, exact=True))
    claim = Obligation("", graph, np.zeros(inputs), np.ones(inputs), (), ((0,),))
    check_split_proof(claim, prove_by_branching(claim, Deadline(), lambda _: None).proof)
    bounds_at(graph, np.zeros((1, inputs), np.float32))
    # One that is false brings in the code that is needed only where descent fails.
    false = replace(
        claim, graph=builder.finish(builder.dense(hidden, np.ones(inputs), 0, exact=True))
    )
    ends = (np.stack((end, end)) for end in (claim.lower, claim.upper))
    prove_on_boxes(false, *ends, lambda boxes, _: boxes < 0, Deadline.after(1))
    if inputs == 2:
        prove(claim, Deadline(), refine=True)
