"""The default method, and the campaigns that began under the one before it.

A federation that names no method has `DEFAULT`. If it meets a store, a study or a
message of the same terms under `EARLIER_DEFAULT`, it becomes that federation, in place,
so that its whole program goes on with the campaign. That ends once it has made or read
a message under `DEFAULT`: the two would then mix, which is an error.
"""

import copy
import itertools
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from fedbotorch import checks as check
from fedbotorch.devices import on_cpu
from fedbotorch.errors import FedBoTorchError, FormatError, StorageError
from fedbotorch.federation import document, terms
from fedbotorch.federation.plan import Plan
from fedbotorch.methods.registry import DEFAULT, EARLIER_DEFAULT, METHODS

_RIVALS = {DEFAULT: EARLIER_DEFAULT, EARLIER_DEFAULT: DEFAULT}


@on_cpu
class Succession(terms.Terms):
    """Terms whose method may still be open."""

    # While it is open, the arguments whose defaults depend on the method.
    _open: dict[str, Any] | None = None
    # After a change to the earlier default, the fingerprint that it had before.
    _former: str | None = None

    @cached_property
    def plan(self) -> Plan:
        """The rounds and the roster that follow from the terms."""
        return Plan(self)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no plan, so that the plan is free to change."""
        names = [each.name for each in fields(self)] + ["_open", "_former"]
        return {name: getattr(self, name) for name in names}

    def keep_method(self) -> None:
        """Call it before making a message."""
        check.settle(self, _open=None)

    def follow(
        self,
        what: str,
        fingerprint: str | None,
        error: type[FedBoTorchError] = FormatError,
    ) -> None:
        """Call it before reading a message. A stranger's is for the plan to refuse."""
        own = self.plan.fingerprint
        if fingerprint is None or fingerprint == own:
            return self.keep_method()
        if self._open is not None:
            earlier = self._under(EARLIER_DEFAULT, **self._open)
            if fingerprint == document.fingerprint(earlier):
                check.settle(earlier, noise_multiplier=terms.calibrated_noise(earlier))
                vars(self).update(vars(earlier), _open=None, _former=own)
                return check.settle(self, plan=Plan(self))
        if rival := self._rival_with(fingerprint):
            raise error(
                f"{what} belongs to another federation, whose method is {rival!r} "
                f"where this one's is {_RIVALS[rival]!r}. To go on with a campaign "
                f'that began under the earlier default, pass method="{EARLIER_DEFAULT}"'
                " at every party"
            )

    def claims(self, what: str, stored: str | None, *, has_messages: bool) -> bool:
        """Whether a store with this fingerprint must be marked as this federation's.

        That is a new one, or one that it marked before it followed the earlier default.
        """
        if not has_messages and stored in (None, self._former):
            return True
        if has_messages or stored != self.plan.fingerprint:
            self.follow(what, stored, StorageError)
        return False

    def _under(self, name: str, **given: Any) -> terms.Terms:
        """These terms with another method. Their noise is not calibrated."""
        other = copy.copy(self)
        terms.settle_method(other, METHODS[name], **given)
        return other

    def _rival_with(self, fingerprint: str) -> str | None:
        """The other default's name, if these terms have that fingerprint under it."""
        rival = next((b for a, b in _RIVALS.items() if METHODS[a] == self.method), None)
        if rival is None:
            return None
        # The other party may have named each of these, or left it to its method.
        accountant = METHODS[rival].default_accountant
        choices = itertools.product(
            (
                self.privacy,
                self.privacy and replace(self.privacy, accountant=accountant),
            ),
            (self.initial, None),
            (self.schedule, None),
        )
        twins = (
            self._under(rival, privacy=privacy, initial=initial, schedule=schedule)
            for privacy, initial, schedule in choices
        )
        return rival if fingerprint in map(document.fingerprint, twins) else None
