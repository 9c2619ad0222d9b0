"""The report's words on a mission as a whole. Each family has the sentences for its claims."""

from safehold_offline.check.claims.claim import Assumption
from safehold_offline.check.loop import nominal_range
from safehold_offline.model.box import Box
from safehold_offline.model.continuous import Continuous
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import Limits, Mission, MissionLoop
from safehold_offline.model.system import support
from safehold_offline.model.words import point_in_words, ranges_in_words
from safehold_offline.report import hold, spacecraft
from safehold_offline.report.certification import Certification, Outcome
from safehold_runtime.signals import Signal
from safehold_runtime.verdict import Word

_BOARD = Assumption(
    "board",
    "The board runs this bundle without fault.",
    "In part: signature and known answers at loading, and the mode state each period.",
)


def margin(outcome: Outcome) -> str:
    if outcome.margin is not None:
        percent = float(f"{100 * outcome.margin:.2g}")
        return "under 0.1%" if outcome.margin < 0.001 else f"{percent:g}%"
    return outcome.room or "not estimated" * (outcome.verdict is Word.PROVED)


def sampled(result: Certification) -> list[str]:
    """What the certification has only tried on examples."""
    mission = result.mission
    said = [
        "That safehold reads each ONNX file as onnxruntime does: both were run on samples.",
        *["The margins, and the plots."] * bool(mission.loops),
    ]
    if result.recorded_pairs:
        said.append(
            "That the policy is the one that was trained: it gives the recorded action in all "
            f"{result.recorded_pairs} recorded pairs."
        )
    if mission.classifiers or any(wheel.model for wheel in mission.wheels):
        said.append(
            "That a diagnosis is right. A region says that the verdict is stable and its "
            "input familiar; accuracy is measured only on series. No guarantee rests on it."
        )
    return [*said, "Every flight on the bench. Its results have a page of their own."]


def hard_limits(result: Certification) -> list[str]:
    mission = result.mission
    if craft := mission.spacecraft:
        return hold.limits(craft) if craft.hold else spacecraft.limits(craft)
    return [
        f"{loop.name}: {limits_in_words(loop, loop.hard)}"
        + (f"; and never {loop.system.unsafe_text}" if loop.system.unsafe else "")
        for loop in mission.loops
    ]


def fine_limits(result: Certification) -> list[str]:
    if craft := result.mission.spacecraft:
        return hold.fine_limits(craft)
    return [f"{x.name}: {limits_in_words(x, x.fine)}" for x in result.mission.loops if x.fine]


def findings(result: Certification) -> list[str]:
    if not result.mission.controls:
        return [
            "A verdict that the board marks as certified lies in a region, all of which is proved "
            "to get that verdict."
        ] * (result.verdict_on("regions") is Word.PROVED)
    if result.hold:
        return list(hold.findings(result.hold))
    if result.slew:
        return list(spacecraft.findings(result.slew))
    return [one.claim.sentence(result.mission) for one in _arrivals(result)]


def _arrivals(result: Certification) -> list[Outcome]:
    return [x for x in result.outcomes if x.claim.group == "arrival" and x.verdict is Word.PROVED]


def not_covered(result: Certification) -> list[str]:
    mission = result.mission
    if not mission.controls:
        said = ["Whether a verdict is the right diagnosis, and whatever is done about it."]
    elif mission.holds:
        said = hold.not_covered(fine=result.verdict_on("fine") is Word.PROVED)
    elif mission.spacecraft:
        said = spacecraft.not_covered(mission.spacecraft, result.slew)
    else:
        said = _not_covered_in_loops(result)
    if mission.policy and not result.recorded_pairs:
        said.append("A mistake in the policy's export: it was not compared with recorded pairs.")
    return [
        *said,
        "The board's processor, memory, compiler and timing, and who holds the signing key.",
    ]


def _not_covered_in_loops(result: Certification) -> list[str]:
    mission, beyond = result.mission, ", beyond the claims of arrival" * bool(_arrivals(result))
    said = [
        f"Any time at which the board is disarmed{beyond}. The fallback, or the default command, "
        "is then a best effort.",
        "Whatever the real plant, sensors and actuators do that their files leave out.",
        "How well the fallback controls, and that the network ever drives again after a trip.",
    ]
    if not mission.continuous:
        said.append("Motion between samples, beyond what the mission allows for it.")
        if len(mission.loops) > 1:
            said.append("Any effect of one loop on another, beyond their disturbances.")
    if result.verdict_on("fine") is not Word.PROVED:
        said.append("How well the network controls.")
    if mission.setpoint:
        said.append("A slew to a new set-point.")
    if mission.wheels:
        said.append("Keeping the wheels within their speed limits.")
    return said


def assumptions(result: Certification) -> list[Assumption]:
    own = (x for one in result.outcomes for x in one.claim.own_assumptions(result.mission))
    if (craft := result.mission.spacecraft) and craft.hold:
        shared = hold.assumptions(craft, result.hold)
    elif craft:
        shared = spacecraft.assumptions(craft, result.slew)
    else:
        shared = _shared_assumptions(result.mission) if result.mission.loops else []
    return [*shared, _BOARD, *dict.fromkeys(own)]


def _shared_assumptions(mission: Mission) -> list[Assumption]:
    def each_loop(words: list[str]) -> str:
        names = [f"{loop.name}: " if len(mission.loops) > 1 else "" for loop in mission.loops]
        return "; ".join(name + (text or "none") for name, text in zip(names, words, strict=True))

    loops, period = mission.loops, float(mission.period_s)
    noise = [ranges_in_words(loop.states, support(loop.system.sensor_noise)) for loop in loops]
    named = [tuple(map(Signal, loop.system.disturbances)) for loop in loops]
    fault = [ranges_in_words(names, loop.fault) for names, loop in zip(named, loops, strict=True)]
    nominal = [
        ranges_in_words(names, nominal_range(x)) for names, x in zip(named, loops, strict=True)
    ]
    speeds = ", ".join(f"{one.name} ±{one.speed_limit_rad_s:g} rad/s" for one in mission.wheels)
    noise_text, fault_text, nominal_text = map(each_loop, (noise, fault, nominal))
    if whole := mission.continuous:
        fault_text, nominal_text = (_whole_ranges(mission, whole, fine) for fine in (False, True))
        for wheel, radius in zip(mission.wheels, whole.speed_noise, strict=True):
            noise_text += f"; {wheel.name}: speed ±{float(radius):g} rad/s"
    found = [
        ("sample", f"A fresh, finite sample arrives every {period:g} s.", "Yes: it disarms."),
        ("noise", f"Sensor noise stays within: {noise_text}.", "No."),
        (
            "live",
            "No reading stays the same to the last bit while it should move, or after jittering.",
            "Yes: it takes the sensor to be stuck, and disarms. The fallback goes on driving.",
        ),
        (
            "fault",
            f"Disturbances stay within the fault range: {fault_text}.",
            "No. It disarms once it sees the state outside the outer set.",
        ),
        (
            "nominal",
            f"Disturbances stay nominal: {nominal_text}." if any(x.fine for x in loops) else "",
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
    ]
    return [Assumption(*one) for one in found if one[1]]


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
    return ranges_in_words(tuple(map(Signal, names)), Box.of(ranges)) or "none"


def actuators_in_words(mission: Mission) -> str:
    signals, default = mission.actuators.signals, mission.actuators.default
    return (
        f"The actuators' limits are {ranges_in_words(signals, mission.actuator_limits)}. With no "
        f"usable sample the board sends {point_in_words((one.name for one in signals), default)}, "
        "of which nothing is proved."
    )


def limits_in_words(loop: MissionLoop, limits: Limits) -> str:
    signals = tuple(loop.states[index] for index in limits.limited)
    strays = evaluate_ideal(limits.between_samples, [0.0] * len(loop.states))
    sampled_only = [one.name for one, stray in zip(signals, strays, strict=True) if not stray]
    which = "" if len(sampled_only) == len(signals) else f"{' and '.join(sampled_only)} "
    return ranges_in_words(signals, limits.box) + (
        f" ({which}at the samples only)" if sampled_only else ""
    )
