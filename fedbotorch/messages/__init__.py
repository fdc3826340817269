"""The JSON messages between the parties. Only reading a tensor imports torch."""

from fedbotorch.messages.ballot import Ballot
from fedbotorch.messages.base import Message, digest_of, read_message, text_of
from fedbotorch.messages.plain import Broadcast, SimulatedBroadcast, Update, Voter
from fedbotorch.messages.sealed import Answer, Envelope, Request, Share

__all__ = [
    "Answer",
    "Ballot",
    "Broadcast",
    "Envelope",
    "Message",
    "Request",
    "Share",
    "SimulatedBroadcast",
    "Update",
    "Voter",
    "digest_of",
    "read_message",
    "text_of",
]
