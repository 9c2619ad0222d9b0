"""Mode files from text."""

from safehold_offline.read.mode_design import read_modes
from safehold_offline.read.sources import Source


def compiled(text):
    return read_modes(Source("modes.toml", None, {"modes.toml": text.encode()}))


def persistence(count, within):
    """Goes safe when it has been hot for `count` steps and one more."""
    return f"""
format = 1
modes = ["normal", "safe"]
inputs = {{ hot = "flag", recover = "flag", level = [-3, 4] }}
counters.heat = {{ max = {count}, up = "hot", clear = "not hot" }}
transitions = [
    {{ to = "safe", when = "hot and heat == {count}" }},
    {{ from = "safe", to = "normal", when = "recover and not hot" }},
]
properties.answered = {{ when = "hot", then = "mode == safe or not hot", within = {within} }}
"""
