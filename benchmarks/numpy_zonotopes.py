"""A baseline for reach.py: plain zonotopes in numpy, with no rounding and no float32 error.

Each nonlinear operation is a line, with a new generator for its error. A box that fails is halved
along its relatively widest side.
"""

from functools import cache

import numpy as np

from safehold_runtime.graph import Op

MOST, KEPT = 1500, 1000


class Lost(Exception):
    pass


def padded(form, count):
    """A form is a matrix: the centres, and then a column for each generator."""
    if form.shape[1] == count:
        return form
    longer = np.zeros((len(form), count))
    longer[:, : form.shape[1]] = form
    return longer


def ranges(form):
    radius = np.abs(form[:, 1:]).sum(axis=1)
    return form[:, 0] - radius, form[:, 0] + radius


def touching(op, slope, low):
    """Where the curve has this slope."""
    if op in (Op.TANH, Op.SIGMOID):
        scale = 1 if op is Op.TANH else 2
        x = scale * np.arctanh(np.sqrt(np.clip(1 - scale**2 * slope, 0, 1 - 1e-16)))
        return x, -x
    if op in (Op.SIN, Op.COS):
        x, shift = np.arccos(np.clip(slope, -1, 1)), 0 if op is Op.SIN else np.pi / 2
        return [low + (one - shift - low) % (2 * np.pi) for one in (x, -x)]
    if op is Op.DIV:
        return [np.sign(low) / np.sqrt(-slope)]
    return [{Op.MUL: slope / 2, Op.SQRT: 0.25 / slope**2}.get(op, 0 * slope)]


CURVES = {
    Op.RELU: lambda x: np.maximum(x, 0),
    Op.ABS: np.abs,
    Op.TANH: np.tanh,
    Op.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.SQRT: np.sqrt,
    Op.DIV: np.reciprocal,
    Op.MUL: np.square,
}


class Zonotopes:
    def __init__(self, count):
        self.count = count

    def with_error(self, form, error):
        (rows,), first = (error > 1e-14).nonzero(), self.count
        self.count += len(rows)
        form = padded(form, self.count)
        form[rows, np.arange(first, self.count)] = error[rows]
        return form

    def curve(self, op, x):
        f, (low, high) = CURVES[op], ranges(x)
        if op is Op.DIV and (low * high <= 0).any():
            raise Lost
        slope = np.where(high - low > 1e-12, (f(high) - f(low)) / (high - low), 0)
        points = np.fmin(np.fmax([low, high, *touching(op, slope, low)], low), high)
        gaps = f(points) - slope * points
        form = slope[:, None] * x
        below, above = gaps.min(axis=0), gaps.max(axis=0)
        form[:, 0] += (above + below) / 2
        return self.with_error(form, (above - below) / 2)

    def product(self, a, b):
        if a.shape[1] == 1 or b.shape[1] == 1:
            return a * b
        a, b = aligned(a, b)
        pairs, form = a[:, 1:] * b[:, 1:], a * b[:, :1] + b * a[:, :1]
        form[:, 0] += pairs.sum(axis=1) / 2 - a[:, 0] * b[:, 0]
        error = np.abs(a[:, 1:]).sum(axis=1) * np.abs(b[:, 1:]).sum(axis=1)
        return self.with_error(form, error - np.abs(pairs).sum(axis=1) / 2)

    def node(self, node, xs):
        match node.op:
            case Op.CONSTANT:
                return node.data[:, None].astype(float)
            case Op.GATHER:
                return (xs[0] if len(xs) == 1 else np.vstack(aligned(*xs)))[node.data]
            case Op.DENSE:
                form = node.data[:, :-1] @ xs[0]
                form[:, 0] += node.data[:, -1]
                return form
            case Op.ADD | Op.SUB:
                return (np.add if node.op is Op.ADD else np.subtract)(*aligned(*xs))
            case Op.NEG:
                return -xs[0]
            case Op.MUL if node.operands[0] != node.operands[1]:
                return self.product(*xs)
            case Op.DIV:
                return self.product(xs[0], self.curve(Op.DIV, xs[1]))
            case Op.MIN | Op.MAX:
                side, (a, b) = 1 if node.op is Op.MAX else -1, aligned(*xs)
                return np.add(*aligned(b, side * self.curve(Op.RELU, side * (a - b))))
        return self.curve(node.op, xs[0])

    def run(self, graph, x):
        values = [x]
        for node, same in zip(graph.nodes[1:], first_alike(graph)[1:], strict=True):
            known = same < len(values)
            values.append(
                values[same] if known else self.node(node, [values[n] for n in node.operands])
            )
        return values

    def margin(self, graph, x):
        """The range of a condition, whose `and` and `or` are taken on the ranges of their parts."""
        values, found = self.run(graph, x), []
        for node, form in zip(graph.nodes, values, strict=True):
            if node.op in (Op.MIN, Op.MAX):
                pick = np.minimum if node.op is Op.MIN else np.maximum
                found.append(pick(*(found[n] for n in node.operands)))
            else:
                found.append(np.array(ranges(form)))
        return found[-1][:, 0]


@cache
def first_alike(graph):
    """So that a function of the same operands is worked out once."""
    seen, first = {}, []
    for index, node in enumerate(graph.nodes):
        key = node.op, node.data.tobytes(), *(first[n] for n in node.operands)
        first.append(seen.setdefault(key, index))
    return first


def aligned(*forms):
    count = max([form.shape[1] for form in forms])
    return [padded(form, count) for form in forms]


def passes(system, lower, upper):
    state = np.column_stack(((lower + upper) / 2, np.diag(upper - lower) / 2))
    goal, domain = system.goal, system.domain.inner()
    for step in range(system.horizon + 1):
        sets, (low, high) = Zonotopes(state.shape[1]), ranges(state)
        if not ((domain[0] <= low) & (high <= domain[1])).all():
            return False
        if system.unsafe and sets.margin(system.unsafe, state)[1] >= 0:
            return False
        due = goal and goal.first <= step <= goal.last
        if due and sets.margin(goal.margin, np.vstack((state, 0 * state)))[0] <= 0:
            return False
        if step == system.horizon:
            break
        sets = Zonotopes(state.shape[1])
        command = [sets.run(system.controller, state)[-1]] if system.controller else []
        state = sets.run(system.plant, np.vstack(aligned(state, *command)))[-1]
        if state.shape[1] > MOST:
            sizes = np.abs(state[:, 1:])
            order = 1 + np.argsort(sizes.max(axis=0) - sizes.sum(axis=0))
            boxed = np.diag(np.abs(state[:, order[KEPT:]]).sum(axis=1))
            state = np.column_stack((state[:, 0], state[:, order[:KEPT]], boxed))
    return True


@np.errstate(all="ignore")
def boxes_to_prove(system):
    """How many were carried. The system has no noise, and its claim is true."""
    whole = np.array(system.initial.outer())
    waiting, carried = [whole], 0
    while waiting:
        box, carried = waiting.pop(), carried + 1
        try:
            if passes(system, *box):
                continue
        except Lost:
            pass
        axis = np.argmax((box[1] - box[0]) / (whole[1] - whole[0] + 1e-12))
        halves = box.copy(), box.copy()
        halves[0][1, axis] = halves[1][0, axis] = box[:, axis].mean()
        waiting += halves
    return carried
