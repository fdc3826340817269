import pytest

import fedbotorch as fb
from tests.helpers import METHODS, PRIVACY
from tests.parties import federation


@pytest.mark.parametrize("privacy", [PRIVACY, None])
@pytest.mark.parametrize("method", METHODS)
def test_a_server_releases_what_the_rounds_say(method, privacy):
    terms = federation(method=method, privacy=privacy)
    server = fb.Server(terms)
    assert tuple(each.after for each in terms.rounds) == terms.schedule
    for each in terms.rounds:
        assert server.release(each.number, min_updates=0).vectors.shape == each.shape
        assert server.entries()[-1].charge == each.charge
        assert server.epsilon == terms.cost(each.number + 1)
    assert server.replacement_epsilon == terms.cost(sensitivity=2)
