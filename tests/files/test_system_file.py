import math

import pytest

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system
from safehold_runtime.errors import InputError

DECAY = """format = 1
[state]
x = [-2, 2]
[initial]
x = [0.5, 1]
[derivative]
period = 0.5
method = "RK4"
substeps = 4
x = "-x"
"""


def read(tmp_path, text):
    (tmp_path / "system.toml").write_bytes(text.encode())
    return read_system(Source.at(tmp_path / "system.toml"))


@pytest.mark.parametrize(("method", "after"), [("RK4", math.exp(-0.5)), ("euler", 0.875**4)])
def test_an_ode_is_stepped_by_its_method(tmp_path, method, after):
    system = read(tmp_path, DECAY.replace("RK4", method))
    assert evaluate_ideal(system.plant, [1.0])[0] == pytest.approx(after, abs=1e-6)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    saved = read(tmp_path, "\ufeff" + DECAY.replace("\n", "\r\n"))
    assert saved.initial == read(tmp_path, DECAY).initial


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[initial]", "[inital]", "Did you mean 'initial'"),
        ("[0.5, 1]", "[1, 0.5]", "initial.x"),
        ("[-2, 2]", "[2, 2]", "no width"),
        ("format = 1", "format = 2", "format"),
        ('x = "-x"', "", "derivative.x"),
        ('x = "-x"', 'x = "-x"\n[next]\nx = "x"', "exactly one"),
        ('x = "-x"', 'x = "-x"\n[claim]\nprobability = 99', "such as 0.99"),
        ('x = "-x"', 'x = "-x"\n[disturbance]\nw = { uniform = 1, normal = 1 }', "exactly one"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(InputError) as error:
        read(tmp_path, DECAY.replace(old, new))
    assert "system.toml" in str(error.value) and words in str(error.value)
