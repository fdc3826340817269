"""A secure sum: nobody sees an update, and nobody holds all the noise."""

from fedbotorch.messages import Answer, Envelope, Request
from fedbotorch.secure.holder import Holder
from fedbotorch.secure.keys import Key
from fedbotorch.secure.terms import SecureSum

__all__ = ["Answer", "Envelope", "Holder", "Key", "Request", "SecureSum"]
