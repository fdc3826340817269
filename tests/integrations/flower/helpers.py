import fedbotorch as fb
from tests.helpers import PRIVACY, SQUARE
from tests.integrations.flower.training import objective

SITES = ["oslo", "lyon", "graz"]
SEED = 11


def federation_of(trials=7, schedule=(5, 6), privacy=PRIVACY, **terms):
    return fb.Federation(
        SQUARE, SITES, trials, privacy=privacy, schedule=schedule, **terms
    )


def agree(federation, *folders):
    for folder in folders:
        folder.mkdir(exist_ok=True)
        (folder / "federation.json").write_text(federation.to_json())


def assert_as_simulated(federation, root, objective=objective, **options):
    """The stores under `root` hold the simulator's broadcasts, trials and cost."""
    expected = fb.simulate(federation, objective, seed=SEED, **options)
    server = fb.Server(federation, storage=root / "operator" / "server.db")
    assert len(server.broadcasts) == len(federation.schedule)
    for made, simulated in zip(server.broadcasts, expected.broadcasts, strict=True):
        assert made.vectors.allclose(simulated.vectors, rtol=0, atol=1e-9)
    assert server.epsilon == expected.epsilon
    assert server.insecure or federation.has_ballots or not federation.schedule
    for site in SITES:
        tuner = fb.Tuner(federation, site, storage=root / site / "site.db")
        assert tuner.trials == expected.trials[site]
        assert tuner.broadcasts == server.broadcasts
        assert not tuner.pending
    return expected
