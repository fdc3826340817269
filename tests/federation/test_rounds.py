import pytest

import fedbotorch as fb
from tests.helpers import METHODS, private
from tests.parties import federation


@pytest.mark.parametrize("is_private", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_a_server_releases_what_the_rounds_say(method, is_private):
    terms = federation(method=method, privacy=private(method) if is_private else None)
    server = fb.Server(terms)
    assert tuple(each.after for each in terms.rounds) == terms.schedule
    for each in terms.rounds:
        shape = (1, 0) if terms.has_ballots else each.shape
        assert server.release(each.number, min_updates=0).vectors.shape == shape
        assert server.entries()[-1].charge == each.charge
        assert server.epsilon == terms.cost(each.number + 1)
    assert server.replacement_epsilon == terms.cost(sensitivity=2 - terms.has_ballots)
