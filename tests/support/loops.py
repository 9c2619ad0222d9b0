"""Random closed loops, as system files and as plain Python that shares no code with safehold."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp

from safehold_offline.check.stochastic.loop import in_onnxruntime
from support.networks import perceptron, random_layers
from support.systems import system_of

SMOOTH = (
    *("{a}", "{a} * {b}", "{a}**2", "{a}**3", "sin(2 * {a})", "cos({a} - {b})", "tanh(3 * {a})"),
    *("exp({a} / 2)", "sqrt(1 + {a}**2)", "{a} / (2 + cos({b}))", "{a} * {b} * sin({a})"),
)
KINKED = (*SMOOTH, *("{a} * abs({a})", "max({a}, {b})", "clip(3 * {a}, -0.3, 0.2)") * 2)
_FUNCTIONS = {name: getattr(np, name) for name in ("sin", "cos", "tanh", "exp", "sqrt", "clip")}
_FUNCTIONS |= {"abs": np.abs, "max": np.maximum, "min": np.minimum, "where": np.where}
_ACTIVATIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
NOISE, PUSH = 0.004, 0.01


@dataclass
class Loop:
    rates: dict
    layers: list
    activation: str
    start: np.ndarray
    period: float
    horizon: int
    noisy: bool

    @classmethod
    def random(cls, seed, terms=SMOOTH, radius=0.05, noisy=True):
        rng = np.random.default_rng(seed)
        names = [f"x{n}" for n in range(rng.integers(1, 5))]

        def term():
            a, b = rng.choice([*names, *names, "u", "d"], 2)
            return f"{rng.normal() * 0.6:.2f} * {rng.choice(terms).format(a=a, b=b)}"

        rates = {x: f"-{x} + {term()} + {term()} + {term()} + 0.3 * u + d" for x in names}
        start = (rng.uniform(-0.6, 0.6, len(names)) + np.array([[-radius], [radius]])).round(6)
        layers, activation = (
            random_layers(seed, len(names), 8, 8, 1),
            rng.choice(list(_ACTIVATIONS)),
        )
        return cls(rates, layers, activation, start, rng.choice((0.05, 0.2, 0.4)), 5, noisy)

    def system(self, folder, method, substeps=2, claim=""):
        network = perceptron(*self.layers, activation=self.activation)
        (folder / "net.onnx").write_bytes(network.SerializeToString())
        lines = ["format = 1", f"disturbance.d.range = {[-PUSH * self.noisy, PUSH * self.noisy]}"]
        for x, ends in zip(self.rates, self.start.T.tolist(), strict=True):
            lines += f"state.{x} = [-50, 50]", f"initial.{x} = {ends}"
            lines += [f"sensor_noise.{x}.uniform = {NOISE * self.noisy}"]
        lines += [
            f"[controller]\nnetwork = 'net.onnx'\ninputs = {list(self.rates)}\noutputs = ['u']"
        ]
        lines += [
            f"[derivative]\nperiod = {self.period}\nmethod = '{method}'\nsubsteps = {substeps}"
        ]
        lines += (f"{x} = '{rate}'" for x, rate in self.rates.items())
        lines += [f"[claim]\nhorizon = {self.horizon}\n{claim}"]
        return in_onnxruntime(system_of(folder, "\n".join(lines)))

    def runs(self, method, count, seed=0, substeps=2, instants=1):
        """By instant, run and state, from corners and under extreme noise."""
        rng, size = np.random.default_rng(seed), len(self.rates)
        places = rng.uniform(-1, 2, (count, size)).clip(0, 1)
        found = [self.start[0] + (self.start[1] - self.start[0]) * places]
        pushes = rng.choice((-1, 1), (count, size + 1)) * self.noisy
        code = compile(f"[{', '.join(self.rates.values())}]", "rates", "eval")
        for _ in range(self.horizon):
            pushes *= rng.choice((-1, 1, 1, 1), pushes.shape)
            u = np.float32(found[-1] + NOISE * pushes[:, 1:])
            for number, (weights, bias) in enumerate(self.layers):
                u = (_ACTIVATIONS[self.activation](u) if number else u) @ weights.T + bias
            held = {"u": np.float64(u[:, 0]), "d": PUSH * pushes[:, 0]}

            def rate(_, flat, held=held):
                names = dict(zip(self.rates, flat.reshape(size, -1), strict=True))
                return np.ravel(worked_out(code, **held, **names))

            flat = found[-1].T.ravel()
            if method == "exact":
                times = np.linspace(0, self.period, instants + 1)[1:]
                span, close = (0, self.period), {"rtol": 1e-13, "atol": 1e-14}
                flats = solve_ivp(rate, span, flat, "DOP853", times, **close).y.T
            else:
                flats = [_stepped(rate, flat, method, self.period / substeps, substeps)]
            found += [one.reshape(size, -1).T for one in flats]
        return np.array(found)


def worked_out(text, functions=_FUNCTIONS, **names):
    return eval(text, functions | names)  # noqa: S307 (the tests' own expressions)


def _stepped(rate, x, method, h, times):
    for _ in range(times):
        slopes = [rate(0, x)]
        for share in (0.5, 0.5, 1) * (method == "rk4"):
            slopes.append(rate(0, x + share * h * slopes[-1]))
        x = x + h * np.average(slopes, axis=0, weights=[1, 2, 2, 1][: len(slopes)])
    return x
