"""The JSON messages between the parties. Only reading a tensor imports torch."""

from fedbotorch.messages.base import Message, digest_of, read_message, text_of
from fedbotorch.messages.plain import Broadcast, SimulatedBroadcast, Update
from fedbotorch.messages.sealed import Answer, Envelope, Request, Share

__all__ = [
    "Answer",
    "Broadcast",
    "Envelope",
    "Message",
    "Request",
    "Share",
    "SimulatedBroadcast",
    "Update",
    "digest_of",
    "read_message",
    "text_of",
]
