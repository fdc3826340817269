"""Who takes part in a secure sum."""

import math
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from fedbotorch import checks as check
from fedbotorch.errors import ArgumentError
from fedbotorch.secure.keys import Key, checked_public, halves, sealed_to

HOLDERS = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class SecureSum:
    """The keys of a federation in which nobody sees an update.

    The promise holds against the server and the other sites together, as long as at
    most `colluding` holders are among them or help them. A site that is a holder counts
    as one. With K holders, a broadcast has √(K / (K − colluding)) times the noise of a
    trusted server's. `Tuner.receive` and `Federation.prior` check that a broadcast is
    the sum of the holders' signed answers.

    Only a method that releases one equally weighted mean of unit updates fits. The FTS
    methods draw a secret sample of the sites, which needs a trusted server. A holder's
    request must fit in 16 MB, so a space with many columns allows fewer than 10,000
    sites, and `Federation` then says how many.

    In a federation file, `[secure]` has `colluding`, and the tables `[secure.sites]`
    and `[secure.holders]` from names to public keys. The fingerprint covers them all.

    Args:
        sites: Each site's `Key.public`, by its name on the roster.
        holders: The keys of 2 to 16 holders, usually 5. They are sites or outside
            bodies, run by different people, and all must answer in every round.
        colluding: How many holders may collude against the sites. It must be fewer
            than there are.

    Examples:
        >>> keys = {name: fb.secure.Key.generate().public for name in "abcde"}
        >>> secure = fb.secure.SecureSum(sites=keys, holders=keys)
        >>> round(secure.noise_factor, 3)
        1.118
    """

    sites: Mapping[str, str]
    holders: Mapping[str, str]
    colluding: int = 1

    def __post_init__(self) -> None:
        sites = checked_keys("sites", self.sites, 1, check.MAX_SECURE_SITES)
        holders = checked_keys("holders", self.holders, 2, check.MAX_HOLDERS)
        colluding = check.integer("colluding", self.colluding, 0, len(holders) - 1)
        check.assign(self, sites=sites, holders=holders, colluding=colluding)
        for name, public in holders.items():
            try:
                sealed_to(public, b"", b"")
            except ValueError:
                raise ArgumentError(
                    f"nothing can be sealed to holders[{name!r}]"
                ) from None

    @property
    def noise_factor(self) -> float:
        """The noise in a broadcast, divided by the noise of a trusted server."""
        return math.sqrt(len(self.holders) / self.honest)

    @property
    def honest(self) -> int:
        return len(self.holders) - self.colluding

    def check_key(self, role: str, name: str, key: Key) -> None:
        """Refuse any key but the listed one. `role` is "site" or "holder"."""
        listed = self.sites if role == "site" else self.holders
        check_key(role, name, key, listed, {**self.sites, **self.holders})

    def __repr__(self) -> str:
        return (
            f"<SecureSum: {len(self.sites)} sites, holders {list(self.holders)}, "
            f"colluding={self.colluding}>"
        )


def check_key(
    role: str, name: str, key: Key, listed: Mapping[str, str], others: Mapping[str, str]
) -> None:
    """Refuse any key but the one in `listed`. The error names its owner, if any."""
    public = listed[check.one_of(role, name, listed)]
    if check.instance("key", key, Key).public != public:
        everyone = (*listed.items(), *others.items())
        owner = next((repr(n) for n, each in everyone if each == key.public), "no one")
        raise ArgumentError(
            f"this is the wrong key for {role} {name!r}: the federation lists it "
            f"for {owner}. Use the one whose public key starts with {public[:17]}. "
            "If that is lost, agree on a new federation that lists a new one"
        )


def check_roster(label: str, keys: Collection[str], sites: Collection[str]) -> None:
    """Refuse keys that are not exactly one for each site."""
    if keyless := [site for site in sites if site not in keys]:
        raise ArgumentError(f"{label} has no key for the sites {reprlib.repr(keyless)}")
    roster = dict.fromkeys(sites)
    for site in keys:
        check.one_of(f"each site in {label}", site, roster)


def stand_in(sites: int, like: SecureSum | None = None) -> SecureSum:
    """Make a secure sum for planning, with keys whose secrets nobody keeps."""

    def keys(names: Iterable[int]) -> dict[str, str]:
        return {str(name): Key.generate().public for name in names}

    check.integer("the sites of a secure sum", sites, high=check.MAX_SECURE_SITES)
    if like is None:
        return SecureSum(sites=keys(range(sites)), holders=keys(range(HOLDERS)))
    return replace(like, sites=keys(range(sites)))


def checked_keys(label: str, keys: object, fewest: int, most: int) -> dict[str, str]:
    """Check public keys, and return them in the order of their names."""
    if not isinstance(keys, Mapping):
        check.refuse(label, "a dict from names to public keys", type(keys))
    check.integer(f"the number of {label}", len(keys), fewest, most)
    names = sorted(check.text(f"each name in {label}", name) for name in keys)
    checked = {name: checked_public(f"{label}[{name!r}]", keys[name]) for name in names}
    owners: dict[bytes, str] = {}
    for name, public in checked.items():
        for half in halves(public):
            if (owner := owners.setdefault(half, name)) != name:
                raise ArgumentError(f"the {label} {owner!r} and {name!r} share a key")
    return checked
