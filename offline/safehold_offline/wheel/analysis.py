"""What `classify` and `friction` found in one recording, and the table of its trend."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from safehold_offline.read.cells import Array
from safehold_offline.wheel.batch import Window, estimate
from safehold_offline.wheel.recording import Recording
from safehold_runtime.friction import Features, Settings
from safehold_runtime.functions import Floats


@dataclass(frozen=True)
class Answer:
    """Friction is None where it is not observable, and the label where the model cannot tell."""

    reason: str
    dry_mNm: float | None = None
    viscous_mNm_s_per_rad: float | None = None
    label: str | None = None
    certified: bool = False


@dataclass(frozen=True, eq=False)
class Stretch:
    """One window of a recording."""

    start: str | float  # its first and last period, as the file writes times
    end: str | float
    start_s: float
    features: Features
    cuts_s: Array  # from its start
    jumps_mNm: Floats
    answer: Answer

    def row(self) -> dict[str, object]:
        answer, features = self.answer, self.features
        known = answer.dry_mNm is not None
        return {
            "start": self.start,
            "end": self.end,
            "samples": features.samples,
            "glitches": features.glitches,
            "jumps": features.jumps,
            "dry_mNm": answer.dry_mNm,
            "dry_error_mNm": shortest(features.dry_error_mNm) if known else None,
            "viscous_mNm_s_per_rad": answer.viscous_mNm_s_per_rad,
            "viscous_error_mNm_s_per_rad": (
                shortest(features.viscous_error_mNm_s_rad) if known else None
            ),
            "noise_mNm": shortest(features.noise_mNm) if known else None,
            "label": answer.label,
            "certified": answer.certified,
            "reason": answer.reason,
        }


@dataclass(frozen=True, eq=False)
class Analysis:
    name: str
    answer: Answer  # for the whole recording
    windows: tuple[Stretch, ...] = ()
    shown: Stretch | None = None  # the window that the answer rests on, or the most telling one
    settings: Settings | None = None
    notes: tuple[str, ...] = ()


def shortest(value: object) -> float:
    """A float32 by the fewest digits that give it back."""
    return float(str(value))


def estimated(recording: Recording, settings: Settings) -> Iterator[tuple[float, int, Window]]:
    """The start, length and features of each window that has a sample."""
    length = int(settings.window_samples)
    for start_s, speed, friction in recording.windows(shortest(settings.period_s), length):
        (window,) = estimate(settings, speed, friction)
        yield start_s, len(speed), window


def stretch(
    recording: Recording, settings: Settings, found: tuple[float, int, Window], answer: Answer
) -> Stretch:
    (start_s, length, window), period_s = found, shortest(settings.period_s)
    start, end = recording.stamp(start_s), recording.stamp(start_s + (length - 1) * period_s)
    cuts_s = window.cuts.astype(float) * period_s
    return Stretch(start, end, start_s, window.features, cuts_s, window.jumps_mNm, answer)


def trend_csv(analyses: Iterable[Analysis], *, labelled: bool) -> bytes:
    """One row for each window of each recording."""
    columns = (
        "file start end samples glitches jumps dry_mNm dry_error_mNm viscous_mNm_s_per_rad "
        f"viscous_error_mNm_s_per_rad noise_mNm {'label certified' * labelled} reason"
    )
    text = io.StringIO()
    writer = csv.DictWriter(text, columns.split(), extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for one in analyses:
        # A spreadsheet would run a name that begins like a formula.
        name = "./" + one.name if one.name[0] in "=+-@\t\r" else one.name
        rows = [window.row() for window in one.windows] or [{"reason": one.answer.reason}]
        writer.writerows({"file": name, **row} for row in rows)
    return text.getvalue().encode(errors="replace")
