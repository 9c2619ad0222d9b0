"""Why no guard closes, in physical terms, by the obligation that the best design fails."""

_SLOW = "the period is too slow for this spacecraft, or its errors too large"
_WEAK = "the wheels have too little torque left to brake and to cancel the disturbances"
_FULL = "the wheels cannot hold the momentum budget and a slew at the rate limit"
_NARROW = "the cones leave no room for the guard's margin"
_CAUSES = {
    "no-attitude": "the cones leave no room: no attitude was found that keeps them all",
    "coupling": "the stored momentum turns the body's rate too far within a period",
    "turn": "the period is too slow for the rate limit",
    "watch-turn": "the period is too slow for the rate limit",
    "torque": _WEAK,
    "following": f"{_WEAK}, or {_SLOW}",
    "wheel-speed": _FULL,
    "null-knee": _FULL,
    "null-torque": _FULL,
    "arming-null": _FULL,
    "room": _NARROW,
    "cone": _NARROW,
    "direction-shares": "a cone's direction is too uncertain, or moves too fast",
    "watch-width": "the attitude's measurement is too coarse, or the period too slow, to watch it",
}


def cause_of(obligation: str) -> str:
    return f"no guard was found, as {_CAUSES.get(obligation, _SLOW)}"
