"""All the parties of a secure sum, with their stores in one folder."""

import fedbotorch as fb
from fedbotorch.secure import Holder, Key, SecureSum
from tests.helpers import PRIVACY, SQUARE, bowl

SITES, HOLDERS = ["oslo", "lyon", "graz"], ["oslo", "bank", "court"]
KEYS = {name: Key(name.encode().ljust(64, b".")[:32] * 2) for name in SITES + HOLDERS}


def secure_sum(sites=SITES, holders=HOLDERS, **terms):
    sites, holders = ({n: KEYS[n].public for n in names} for names in (sites, holders))
    return SecureSum(sites=sites, holders=holders, **terms)


def federation_of(space=SQUARE, **changes):
    terms = {
        "trials": 6,
        "privacy": PRIVACY,
        "schedule": (3, 4),
        "secure": secure_sum(),
    }
    return fb.Federation(space, SITES, **terms | changes)


class Parties:
    def __init__(self, folder, **terms):
        self.folder, self.federation = folder, federation_of(**terms)
        self.server = fb.Server(self.federation, storage=folder / "server.db")

    def tuner(self, site, **options):
        storage = self.folder / f"{site}.db"
        return fb.Tuner(
            self.federation, site, key=KEYS[site], storage=storage, **options
        )

    def holder(self, name):
        storage = self.folder / f"holder-{name}.db"
        return Holder(self.federation, name, KEYS[name], storage=storage)

    def sealed(self, site, vector, round_=0):
        tuner = fb.Tuner(self.federation, site, key=KEYS[site])
        return tuner.seal(fb.Update(site=site, round=round_, vector=vector))

    def requests(self, envelopes, round_=0):
        """What a server that keeps to no rule can send."""
        return self.federation.round(round_).secure.requests(envelopes)

    def answers(self, requests):
        return [self.holder(name).answer(each) for name, each in requests.items()]

    def campaign(self, note=lambda message: None, **options):
        """Run to the end, with every message passing through JSON."""

        def sent(message):
            note(message)
            return type(message).from_json(message.to_json())

        tuners = [self.tuner(site, **options.get(site, {})) for site in SITES]
        for round_, until in enumerate([*self.federation.schedule, None]):
            for tuner in tuners:
                tuner.optimize(lambda p, site=tuner.site: bowl(site, p), until=until)
            if until is None:
                return tuners
            assert all(self.server.submit(sent(t.update(round_))) for t in tuners)
            requests = {n: sent(r) for n, r in self.server.close_round(round_).items()}
            broadcast = sent(
                self.server.release(round_, map(sent, self.answers(requests)))
            )
            for tuner in tuners:
                tuner.receive(broadcast)
