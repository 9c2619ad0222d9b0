"""The mode language as plain Python values, and random mode files. It shares no code with the
compiler: Python itself evaluates the expressions, which here are the tests' own."""

import json
import random
import tomllib
from functools import cache


@cache
def as_python(text):
    return compile(text.replace("next(", "(next_"), "expression", "eval")


class Interpreter:
    def __init__(self, text):
        self.file = file = {
            table: {} for table in ("inputs", "let", "flags", "counters", "enums", "outputs")
        } | tomllib.loads(text)
        enums = [file["modes"], ["none", *file.get("commands", [])]]
        enums += [enum["values"] for enum in file["enums"].values()]
        enums += [kind for kind in file["inputs"].values() if isinstance(kind, list)]
        self.words = {word: word for enum in enums for word in enum if isinstance(word, str)}
        self.words |= {"true": True, "false": False, "implies": lambda a, b: not a or b}
        state = {"mode": file.get("initial", file["modes"][0])}
        state |= {name: one.get("initial", False) for name, one in file["flags"].items()}
        state |= {name: one.get("initial", 0) for name, one in file["counters"].items()}
        state |= {n: one.get("initial", one["values"][0]) for n, one in file["enums"].items()}
        idle = {n: False if kind == "flag" else kind[0] for n, kind in file["inputs"].items()}
        self.state = state | self.outputs(state | idle | {"command": "none"})
        self.time = 0
        self.unanswered = {name: [] for name in file["properties"]}

    def value(self, text, names, after=None):
        following = {f"next_{name}": value for name, value in (after or {}).items()}
        return eval(as_python(str(text)), self.words | names | following)  # noqa: S307

    def with_lets(self, names):
        names = dict(names)
        for name, text in self.file["let"].items():
            names[name] = self.value(text, names)
        return names

    def outputs(self, names):
        names = self.with_lets(names)
        for name, text in self.file["outputs"].items():
            names[name] = self.value(text, names)
        return {name: names[name] for name in self.file["outputs"]}

    def step(self, inputs):
        """Whether each assumption holds in this step, and whether each property is broken."""
        file, now = self.file, self.with_lets(self.state | inputs)
        taken = {"to": now["mode"]}
        for transition in file["transitions"]:
            applies = now["mode"] in transition.get("from", file["modes"])
            if applies and self.value(transition.get("when", True), now):
                taken = transition
                break
        after = {"mode": taken["to"]}

        def rule(table, key, default=False):
            return self.value(table.get(key, default), now, after)

        for name, flag in file["flags"].items():
            after[name] = rule(flag, "set") or (now[name] and not rule(flag, "clear"))
        for name, counter in file["counters"].items():
            moved = now[name] + rule(counter, "up") - rule(counter, "down")
            after[name] = 0 if rule(counter, "clear") else moved
        for name, enum in file["enums"].items():
            after[name] = rule(enum, "next", name)
        after |= {name: self.value(text, now) for name, text in taken.get("assign", {}).items()}
        for name, counter in file["counters"].items():
            after[name] = min(max(after[name], 0), counter["max"])
        after |= self.outputs(after | inputs)

        broken = []
        for name, wanted in file["properties"].items():
            if isinstance(wanted, str):
                broken.append(not self.value(wanted, now, after))
                continue
            asked = self.unanswered[name]
            if rule(wanted, "when"):
                asked.append(self.time)
            if rule(wanted, "then"):
                asked.clear()
            broken.append(any(self.time >= time + wanted["within"] for time in asked))
        assumed = [self.value(text, now, after) for text in file["assumptions"].values()]
        self.state, self.time = after, self.time + 1
        return assumed, broken


def random_mode_file(seed):
    chance = random.Random(seed)
    pick = chance.choice
    modes = [f"m{index}" for index in range(chance.randint(1, 5))]
    colours = ["red", "green", "blue"]
    enums = {"mode": modes, "lamp": colours, "dial": colours, "command": ["none", "go", "stop"]}
    flags, numbers = ["button", "seen"], ["level", "count", "tally"]

    def word(values):
        return pick(["{}", "'{}'"]).format(pick(values))

    def number(depth):
        if depth == 0:
            return pick([pick(numbers), pick(numbers), pick(flags), str(chance.randint(0, 9))])
        left, right = number(depth - 1), number(chance.randrange(depth))
        either = f"({left} if {condition(depth - 1)} else {right})"
        return pick([f"({left} + {right})", f"({left} - {right})", f"(-{left})", either])

    def colour():
        return f"({word(colours)} if {condition(1)} else {pick([word(colours), 'lamp', 'dial'])})"

    def condition(depth=None):
        depth = chance.randint(0, 2) if depth is None else depth
        if depth == 0:
            name, values = pick(list(enums.items()))
            order = pick(["==", "!=", "<", "<=", ">", ">="])
            return pick(
                [
                    pick(flags),
                    pick([*flags, "true", "false", "(lamp == dial)"]),
                    f"({name} == {word(values)})",
                    f"({word(values)} != {name})",
                    f"({name} {pick(['in', 'not in'])} [{word(values)}, {word(values)}])",
                    f"({number(0)} {order} {number(0)})",
                ]
            )
        left, right = condition(depth - 1), condition(depth - 1)
        return pick(
            [
                f"({left} and {right})",
                f"({left} or not {right})",
                f"implies({left}, {right})",
                f"({left} == {right})",
                f"({left} if {condition(0)} else {right})",
                f"({number(depth)} {pick(['==', '<', '>='])} {number(depth - 1)})",
                f"({number(0)} <= {number(depth)} < {number(0)})",
                f"({number(depth)} in (1, -2, {number(0)}))",
            ]
        )

    def transition():
        assign = {"seen": condition(), "count": number(2), "lamp": colour()}
        assign = {name: text for name, text in assign.items() if chance.random() < 0.25}
        sources = {"from": chance.sample(modes, chance.randint(1, len(modes)))}
        return pick([{}, sources]) | {"to": pick(modes), "when": condition(), "assign": assign}

    def counter():
        top = chance.randint(0, 9)
        rules = {"up": condition(), "down": condition(), "clear": f"{condition()} and button"}
        return {"max": top, "initial": chance.randint(0, top), **rules}

    low = chance.randint(-5, 5)
    file = {"format": 1, "modes": modes, "initial": pick(modes), "commands": ["go", "stop"]}
    file["inputs"] = {"button": "flag", "level": [low, low + chance.randint(0, 6)], "dial": colours}
    file["let"] = {"ready": condition(), "total": number(2)}
    flags.append("ready")
    numbers.append("total")
    file["outputs"] = {"first": condition()}
    flags.append("first")
    file["outputs"]["second"] = condition()
    file["transitions"] = [transition() for _ in range(chance.randint(0, 5))]
    enums["next(mode)"] = modes
    file["flags"] = {"seen": {"initial": pick([True, False]), "set": condition()}}
    file["flags"]["seen"]["clear"] = condition()
    file["counters"] = {"count": counter(), "tally": counter()}
    file["enums"] = {"lamp": {"values": colours, "initial": pick(colours), "next": colour()}}
    enums["next(lamp)"] = colours
    flags += ["next(seen)", "next(second)"]
    numbers.append("next(count)")
    file["assumptions"] = {"calm": condition()}
    response = {"when": condition(), "then": condition(), "within": chance.randint(0, 4)}
    file["properties"] = {"invariant": condition(), "response": response}
    return "".join(f"{key} = {as_toml(value)}\n" for key, value in file.items())


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(one)}" for key, one in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)
