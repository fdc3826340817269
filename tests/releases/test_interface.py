"""Every name, argument and flag that was released is still there.

A release that adds some gets a new sample, from `json.dumps(interface())`.
"""

import inspect
import json
import pkgutil
import re

import networkx as nx
import pytest
import typer

import fedbotorch as fb
from fedbotorch.cli import app
from tests.helpers import SAMPLES, SQUARE, run, sample_data
from tests.manual import PAGES, PUBLIC

RELEASES = sorted(SAMPLES.glob("interface-v*.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
REQUIRED = "required"
# Defaults that became "the method's own" on purpose. `test_succession.py` holds what a
# program that relied on them may expect.
OPENED = {("fedbotorch.Federation", "method"), ("fedbotorch bench tables", "--initial")}


def instances():
    """Of the classes whose attributes are set only when one is made."""
    features = fb.models.RandomFeatures(2)
    linear = fb.models.BayesianLinearModel(*sample_data(3), features)
    return [
        run("random", trials=1).federation,
        SQUARE,
        features,
        linear,
        fb.models.RandomFeatureKernel(features),
        fb.models.SharedPriorGP(*sample_data(3), None),
        fb.acquisition.ThompsonSampling(linear),
        fb.acquisition.FederatedThompsonSampling(features, linear.sample_weights(1)),
        fb.bandits.Agent(nx.path_graph(2), 0, 2, horizon=9, epsilon=1),
    ]


def arguments(function):
    return [
        [p.name, p.kind.name, REQUIRED if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def own_classes(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("fedbotorch")]


def shown(kind):
    """The members that the API page picks for a class, or None if it shows all."""
    for each in own_classes(kind):
        entry = rf"::: \S+\.{each.__name__}\n.*members: \[(.*?)\]"
        if listed := re.search(entry, PAGES["api.md"]):
            return set(listed[1].split(", "))
    return None


def members(kind, made):
    """The public ones that this project defines, with the arguments of the methods."""
    own = own_classes(kind)
    names = {name for base in own for name in vars(base)}
    names &= shown(kind) or names
    names |= {name for base in own for name in inspect.get_annotations(base)}
    for instance in made:
        if type(instance) is kind:
            source = "".join(map(inspect.getsource, own))
            assigned = re.findall(r"self\.(\w+) = ", source)
            names |= {name for name in assigned if hasattr(instance, name)}
    found = {name: getattr(kind, name, None) for name in sorted(names)}
    return {
        name: arguments(member)
        if inspect.isroutine(member) and callable(member)
        else None
        for name, member in found.items()
        if not name.startswith("_") or name in ("__enter__", "__exit__")
    }


def described(value, made):
    if not inspect.isclass(value):
        return {"arguments": arguments(value) if inspect.isfunction(value) else None}
    bases = {b.__name__ for each in own_classes(value) for b in each.__bases__}
    is_error = issubclass(value, Exception)
    return {
        "arguments": None if is_error else arguments(value),
        "members": members(value, made),
        "bases": sorted(
            bases - {"ABC", "FactoredModel", "Generic", "_Message", "object"}
        ),
    }


def commands(command, line):
    """In the form of `arguments`. An option goes by its flag."""
    parameters = [
        [
            flag if flag.startswith("-") else "argument",
            ("flag" if p.is_flag else "option")
            if flag.startswith("-")
            else POSITIONAL[0],
            REQUIRED if p.required else str(p.default),
        ]
        for p in command.params
        for flag in (*p.opts, *p.secondary_opts)
    ]
    yield line, {"arguments": parameters}
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, f"{line} {name}")


def interface():
    made = instances()
    found = {name: described(pkgutil.resolve_name(name), made) for name in PUBLIC}
    return found | dict(commands(typer.main.get_command(app), "fedbotorch"))


def breaks(released, current):
    """The arguments for which a call that was valid would now fail, or mean another."""
    if released is None or current is None:
        return [] if released == current else ["its kind"]
    was, now = ([a for a in each if a[1] in POSITIONAL] for each in (released, current))
    moved = [a for place, a in enumerate(was) if now[place : place + 1] != [a]]
    lost = [a for a in released if a not in current]
    demanded = [a for a in current if a[2] == REQUIRED and a not in released]
    return moved + lost + demanded


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_a_program_written_against_a_release_finds_all_of_it(release):
    released, current = json.loads(release.read_text()), interface()
    assert released.keys() <= current.keys()
    for name, old in released.items():
        new = current[name]
        for argument in old["arguments"] or ():
            if (name, argument[0]) in OPENED:
                argument[2] = "None"
            elif argument[0] == "--methods":
                # A default list may grow at its end.
                longer = {a[0]: a[2] for a in new["arguments"]}["--methods"]
                argument[2] = longer if longer.startswith(argument[2]) else argument[2]
        assert breaks(old["arguments"], new["arguments"]) == [], name
        assert set(old.get("bases", ())) <= set(new.get("bases", ())), name
        for member, signature in old.get("members", {}).items():
            assert member in new["members"], name
            assert breaks(signature, new["members"][member]) == [], (name, member)


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: None, False),
        (lambda b=1, a=0, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=1, *, c=3: None, True),
        (lambda a, b=1, *, see=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_what_counts_as_a_break(changed, is_break):
    released = arguments(lambda a, b=1, *, c=2: None)
    assert bool(breaks(released, arguments(changed))) == is_break
