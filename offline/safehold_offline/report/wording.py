"""Claims and assumptions in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from safehold_offline.check.circuit.bars import BARS_RULE
from safehold_offline.check.circuit.modes import RULES
from safehold_offline.check.mission.claims import REGION_CLASSES, Claim
from safehold_offline.check.mission.safety_case import nominal_range
from safehold_offline.check.stochastic.barrier import rounded_down
from safehold_offline.model.box import Box
from safehold_offline.model.continuous import Continuous
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Limits, Mission, MissionLoop
from safehold_offline.model.system import Noise, point_in_words, support
from safehold_offline.report.certification import Certification, Outcome
from safehold_runtime.plan import Signal

_FLOWN = ("noise", "tachometer", "plant", "sample", "latency", "set-point")
_COUPLING = (
    "With every loop within its {} limits, all that the other loops, the wheels and the outside "
    "do to this one lies within its own {} range, at every instant."
)
_GAP = (
    "Every continuous motion under that coupling ends a period where the sampled plant can, and "
    "on the way strays no more than the {} limits allow for."
)
_ACCELERATION = (
    "The wheel's speed changes no faster than its {} bound, on which the coupling rests."
)
# For each kind of claim: what it says, and the assumptions under which that is true of a flight.
_CLAIMS: dict[str, tuple[str, tuple[str, ...]]] = {
    "start": ("From every state of the initial set, the arm test passes{}.", ("noise",)),
    "arm": ("When the arm test passes, the state is in the outer set.", ("noise",)),
    "domain": (
        "In the outer set, the measurement is within the guard's box and shows no breach.",
        ("noise",),
    ),
    "fallback": ("The fallback keeps the state in the outer set.", ("fault", *_FLOWN)),
    "hand-over": (
        "No command of the network's that the guard lets through takes the state out "
        "of the outer set in one period.",
        ("fault", *_FLOWN),
    ),
    "hard-limits": ("The outer set is strictly within the hard limits.", ("between",)),
    "motor": (
        "Each actuator's signal is within its limits, and gives the plant the command meant if "
        "the measured wheel speeds are the true ones.",
        ("actuators", "wheels"),
    ),
    "tachometer": (
        "A tachometer's error and age move the command that the plant gets by less than {}. The "
        "loops' claims allow for that.",
        ("tachometer", "actuators", "wheels"),
    ),
    "pending": (
        "When the fallback has brought the state into the initial set, the command on its way is "
        "within {}.",
        ("fault", *_FLOWN),
    ),
    "modes": (
        f"For all inputs, commands and wheel verdicts: {'; '.join((*RULES.values(), BARS_RULE))}.",
        ("board",),
    ),
    "engage": ("From every state of the initial set, the entry test passes{}.", ("noise",)),
    "entry": ("When the entry test passes, the state is in the inner set.", ("noise",)),
    "nominal": ("The network keeps the state in the inner set.", ("nominal", *_FLOWN)),
    "quiet": ("In the inner set, the guard's level test passes.", ("noise",)),
    "successor": ("In the inner set, the guard's successor test passes.", ("nominal", *_FLOWN)),
    "fine-limits": ("The inner set is strictly within the fine limits.", ("between",)),
    "coupling": (_COUPLING.format("hard", "fault"), ("fault", "plant", "wheels", "latency")),
    "fine-coupling": (
        _COUPLING.format("fine", "nominal"),
        ("nominal", "plant", "wheels", "latency"),
    ),
    "gap": (_GAP.format("hard"), ()),
    "fine-gap": (_GAP.format("fine"), ()),
    "acceleration": (_ACCELERATION.format("fault"), ("fault", "plant", "wheels")),
    "fine-acceleration": (_ACCELERATION.format("nominal"), ("nominal", "plant", "wheels")),
    "property": ("This property of the mode file holds.", ("mode file", "board")),
    "region": ("Every histogram in the region gets the class {}.", ("board",)),
    "probability": (
        "Starting in the initial set{pending}, with {noise}: the probability that {unsafe} at "
        "some sample {when}, while the {controller} still drives, is at most {risk:g}.",
        ("tachometer", "plant", "sample", "latency"),
    ),
}
_CHECKERS = {"modes": "invariant", "property": "invariant", "probability": "probability"}


@dataclass(frozen=True)
class Assumption:
    name: str
    text: str
    watched: str


def statement(claim: Claim, mission: Mission) -> str:
    text = _CLAIMS[claim.kind][0]
    pending = ", once a command is on its way, whichever it is" * bool(mission.latency.total_us)
    if claim.kind in ("start", "engage"):
        return text.format(pending and ", with any command that `pending` allows on its way")
    if claim.kind == "pending":
        loop = mission.loops[claim.where[0]]
        return text.format(_ranges(loop.commands, loop.allowances.pending or loop.command_range))
    if claim.kind == "tachometer":
        commands = tuple(one for loop in mission.loops for one in loop.commands)
        allowed = [loop.allowances for loop in mission.loops]
        nominal = [x for one in allowed for x in one.nominal_error]
        fault = [x for one in allowed for x in one.fault_error]
        return text.format(_by_regime(commands, nominal, fault))
    if claim.kind == "motor" and not (
        mission.wheels and (mission.tachometer or mission.continuous)
    ):
        return f"{text.partition(' if ')[0]}."
    if claim.kind == "region":
        return text.format(REGION_CLASSES[claim.where[1]][claim.where[2]])
    if claim.kind == "probability":
        chance = mission.loops[claim.where[0]].chances[claim.where[1]]
        system = chance.system
        names = [f"{name} noise" for name in system.states] + list(system.disturbances)
        return text.format(
            noise="; ".join(map(_law, names, system.noises)),
            pending=pending,
            unsafe=system.unsafe_text,
            when=f"within {system.horizon} periods" if system.horizon else "ever",
            controller=chance.controller,
            risk=float(1 - system.probability),
        )
    return text


def checker(claim: Claim) -> str:
    return _CHECKERS.get(claim.kind, "split tree")


def margin(outcome: Outcome) -> str:
    if outcome.probability is not None:
        return f"probability ≥ {rounded_down(outcome.probability)}"
    if outcome.margin is not None:
        percent = float(f"{100 * outcome.margin:.2g}")
        return "under 0.1%" if outcome.margin < 0.001 else f"{percent:g}%"
    if outcome.verdict != "proved":
        return ""
    without = {"modes": "exact", "property": "exact", "region": "none kept"}
    without |= dict.fromkeys(("pending", "tachometer"), "none kept")
    return without.get(outcome.claim.kind, "not estimated")


def sampled(result: Certification) -> list[str]:
    """What the certification has only tried on examples."""
    mission = result.mission
    said = [
        "That safehold reads each ONNX file as onnxruntime does: both were run on samples.",
        "The margins, and the plots.",
    ]
    if result.recorded_pairs:
        said.append(
            "That the policy is the one that was trained: it gives the recorded action in all "
            f"{result.recorded_pairs} recorded pairs."
        )
    if mission.wheels:
        said.append(
            "That a wheel's diagnosis is right. A region says that the verdict is stable and its "
            "input familiar; accuracy is measured only on series. Neither guarantee rests on it."
        )
    return [*said, "Every flight on the bench. Its results have a page of their own."]


def not_covered(result: Certification) -> list[str]:
    mission = result.mission
    said = [
        "Any time at which the board is disarmed. The fallback, or the default command, is then a "
        "best effort.",
        "Whatever the real plant, sensors and actuators do that their files leave out.",
        "How well the fallback controls, and that the network ever drives again after a trip.",
        "The board's processor, memory, compiler and timing, and who holds the signing key.",
    ]
    if not mission.continuous:
        said.append("Motion between samples, beyond what the mission allows for it.")
        if len(mission.loops) > 1:
            said.append("Any effect of one loop on another, beyond their disturbances.")
    if result.verdict_on("fine") != "proved":
        said.append("How well the network controls.")
    if mission.setpoint:
        said.append("A slew to a new set-point.")
    if mission.policy and not result.recorded_pairs:
        said.append("A mistake in the policy's export: it was not compared with recorded pairs.")
    if mission.wheels:
        said.append("Keeping the wheels within their speed limits.")
    return said


def assumed_by(claim: Claim, mission: Mission) -> list[Assumption]:
    return [one for one in assumptions(mission) if one.name in _CLAIMS[claim.kind][1]]


def assumptions(mission: Mission) -> list[Assumption]:
    def each_loop(words: list[str]) -> str:
        names = [f"{loop.name}: " if len(mission.loops) > 1 else "" for loop in mission.loops]
        return "; ".join(name + (text or "none") for name, text in zip(names, words, strict=True))

    loops, period = mission.loops, float(mission.period_s)
    noise = [_ranges(loop.states, support(loop.system.sensor_noise)) for loop in loops]
    named = [tuple(map(Signal, loop.system.disturbances)) for loop in loops]
    fault = [_ranges(names, loop.fault) for names, loop in zip(named, loops, strict=True)]
    nominal = [_ranges(names, nominal_range(x)) for names, x in zip(named, loops, strict=True)]
    speeds = ", ".join(f"{one.name} ±{one.speed_limit_rad_s:g} rad/s" for one in mission.wheels)
    noise_text, fault_text, nominal_text = map(each_loop, (noise, fault, nominal))
    if whole := mission.continuous:
        fault_text, nominal_text = (_whole_ranges(mission, whole, fine) for fine in (False, True))
        for wheel, radius in zip(mission.wheels, whole.speed_noise, strict=True):
            noise_text += f"; {wheel.name}: speed ±{float(radius):g} rad/s"
    found = [
        ("sample", f"A fresh, finite sample arrives every {period:g} s.", "Yes: it disarms."),
        ("noise", f"Sensor noise stays within: {noise_text}.", "No."),
        ("tachometer", _tachometer(mission), "No."),
        (
            "fault",
            f"Disturbances stay within the fault range: {fault_text}.",
            "No. It disarms once it sees the state outside the outer set.",
        ),
        (
            "nominal",
            f"Disturbances stay nominal: {nominal_text}." if loops[0].fine else "",
            "In part, one period late. A small excess can pass unseen.",
        ),
        (
            "plant",
            f"The plant moves as its {'continuous' if whole else 'system'} file says.",
            "No.",
        ),
        ("latency", _latency(mission), "In part: it disarms on a sample that is too old."),
        (
            "set-point",
            "The set-point does not change. A slew is not proved." if mission.setpoint else "",
            "Yes: it disarms, and arms again once the arm test passes.",
        ),
        (
            "between",
            ""
            if whole
            else "Between samples the state strays no more than the mission's between_samples. "
            "Where that is not given, limits are shown at the samples only.",
            "No.",
        ),
        ("actuators", "Actuators act on the plant as the mission says.", "No."),
        (
            "wheels",
            speeds and f"Wheels are powered and within: {speeds}.",
            "Yes: it disarms, for the measured speed once the debounce has run out.",
        ),
        (
            "mode file",
            "The mode file's assumptions hold:" if mission.modes.circuit.constraints else "",
            "No.",
        ),
        (
            "board",
            "The board runs this bundle without fault.",
            "In part: signature and known answers at loading, and the mode state each period.",
        ),
    ]
    return [Assumption(*one) for one in found if one[1]]


def _tachometer(mission: Mission) -> str:
    if (bounds := mission.tachometer) is None:
        return ""
    wheels = tuple(Signal(one.name, "rad/s") for one in mission.wheels)
    return (
        "For as long as a command acts, each wheel's true speed is this near to the measured speed "
        "that it was worked out from, noise and age together: "
        f"{_by_regime(wheels, bounds.nominal_rad_s, bounds.fault_rad_s)}. Like the system file's "
        "disturbances, the difference is taken to be constant over that time."
    )


def unbounded_tachometers(mission: Mission) -> list[str]:
    """A likely cause, where Hard is not proved."""
    bounds = mission.tachometer
    pairs = (
        zip(mission.wheels, bounds.nominal_rad_s, bounds.fault_rad_s, strict=True) if bounds else ()
    )
    return [
        f"the mission does not bound the tachometer of {wheel.name}, so Hard has to hold even if "
        "it is dead. If that is too much to ask, give the wheel speed_noise_rad_s and "
        "acceleration_rad_s2"
        for wheel, nominal, fault in pairs
        if nominal != fault
    ]


def _by_regime(
    signals: tuple[Signal, ...], nominal: Sequence[Fraction], fault: Sequence[Fraction]
) -> str:
    usual, worst = (_ranges(signals, Box.of((-x, x) for x in one)) for one in (nominal, fault))
    return usual if usual == worst else f"{worst} for Hard; {usual} for Fine and for probabilities"


def _latency(mission: Mission) -> str:
    latency = mission.latency
    if not latency.total_us:
        return "Sensing and commands take no time."
    text = f"A command takes effect {float(latency.total_s):g} s after the instant of its sample."
    if latency.total_us < mission.period_us:
        text += " That parts each period, and the plant moves by two shorter steps of its file."
    if mission.continuous and mission.wheels:
        text += " The bound on each wheel's acceleration also held in the period before arming."
    return text


def _whole_ranges(mission: Mission, plant: Continuous, fine: bool) -> str:
    """The loops' absorbing disturbances are left out: their ranges are proved."""
    names = list(plant.disturbances)
    ranges = (plant.nominal if fine else plant.fault).disturbances.ranges
    for loop, absorbers in zip(mission.loops, plant.absorbers, strict=True):
        for index in absorbers.held:
            names.append(f"{loop.name}.{list(loop.system.disturbances)[index]} (held for a period)")
            ranges.append((nominal_range(loop) if fine else loop.fault).ranges[index])
    return _ranges(tuple(map(Signal, names)), Box.of(ranges)) or "none"


def _law(name: str, noise: Noise) -> str:
    if noise.law == "normal":
        return f"{name} normal, with deviation {float(noise.upper):g}"
    span = _ranges((Signal(name),), Box.of([(noise.lower, noise.upper)]))
    return f"{span}, {'at its worst' if noise.law == 'range' else noise.law}"


def actuators_in_words(mission: Mission) -> str:
    signals, default = mission.actuators.signals, mission.actuators.default
    return (
        f"The actuators' limits are {_ranges(signals, mission.actuator_limits)}. With no usable "
        f"sample the board sends {point_in_words((one.name for one in signals), default)}, "
        "of which nothing is proved."
    )


def limits_in_words(loop: MissionLoop, limits: Limits) -> str:
    signals = tuple(loop.states[index] for index in limits.limited)
    strays = evaluate_ideal(limits.between_samples, [0.0] * len(loop.states))
    sampled_only = [one.name for one, stray in zip(signals, strays, strict=True) if not stray]
    which = "" if len(sampled_only) == len(signals) else f"{' and '.join(sampled_only)} "
    return _ranges(signals, limits.box) + (f" ({which}at the samples only)" if sampled_only else "")


def _ranges(signals: tuple[Signal, ...], box: Box) -> str:
    def one(signal: Signal, low: float, high: float) -> str:
        span = f"±{high:g}" if low == -high else f"{low:g} to {high:g}"
        return f"{signal.name} {span} {signal.unit}".rstrip()

    pairs = zip(signals, box.ranges, strict=True)
    return ", ".join(one(signal, float(low), float(high)) for signal, (low, high) in pairs)
