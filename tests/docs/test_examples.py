"""The examples in the docstrings, with the imports that the API page states."""

import doctest
import inspect
import pkgutil

import pytest
import torch

import fedbotorch as fb
from tests.manual import PUBLIC

# The callbacks' libraries are slow to import, and their own page has their examples.
OBJECTS = {n: pkgutil.resolve_name(n) for n in PUBLIC if "TunerCallback" not in n}
# Users are given the first six, and the manual's gossip page runs the seventh.
EXEMPT = (
    fb.Trial,
    fb.SyncStatus,
    fb.bandits.BanditResult,
    fb.secure.Envelope,
    fb.secure.Request,
    fb.secure.Answer,
    fb.integrations.zmq.Node,
    Exception,
)


def needs_example(value):
    is_main_class = inspect.isclass(value) and not issubclass(value, EXEMPT)
    return is_main_class or ">>>" in value.__doc__


@pytest.mark.parametrize(
    "name", [name for name in OBJECTS if needs_example(OBJECTS[name])]
)
def test_it_has_an_example_that_prints_what_it_shows(name):
    names = {"fb": fb, "torch": torch, "__name__": __name__}
    example = doctest.DocTestParser().get_doctest(
        OBJECTS[name].__doc__, names, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert (failed, attempted > 0) == (0, True)
