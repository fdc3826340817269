"""A secure sum: nobody sees an update, and nobody holds all the noise."""

from fedbotorch.messages import Answer, Envelope, Request
from fedbotorch.sealing.keys import Key
from fedbotorch.sealing.terms import SecureSum
from fedbotorch.secure.holder import Holder

__all__ = ["Answer", "Envelope", "Holder", "Key", "Request", "SecureSum"]
