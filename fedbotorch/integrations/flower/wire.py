"""What the server app asks of a node, and the few things that a node can answer."""

import logging
from dataclasses import replace
from typing import Self, TypeVar

from flwr.app import ConfigRecord, Error, RecordDict
from flwr.common.constant import ErrorCode

from fedbotorch.errors import FormatError
from fedbotorch.formats import check_format, naming
from fedbotorch.formats.schema import ListOf, Schema
from fedbotorch.messages import Envelope, Message, Update

# Under Flower's logger, so that it shows in `flwr log` and in a node's output.
logger = logging.getLogger("flwr.fedbotorch")

_FORMAT, _VERSION = "fedbotorch.flower", 1
_RECORD = "fedbotorch"
_Kind = TypeVar("_Kind", bound=Message)
_WIDEST_NUMBER = len("-1.2345678901234567e-100")


def _error(reason: str) -> Error:
    return Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)


OTHER_FEDERATION = _error("it has agreed to another federation")
OTHER_SITE = _error("its node config names another site than its key does")
RELEASED_BEFORE = _error("it already holds this round's broadcast, or a later one")
FAILED = _error("it could not start or go on; its own log has the cause")


class Request(Schema):
    """Run the trials up to a round and send its update, or else finish the trials.

    Attributes:
        site: Whose key the node has, unless the server takes any node.
        broadcasts: All so far, in JSON, so that a site catches up from any request.
        shares: A secure sum's request in JSON. The node then answers as its holder.
    """

    format: str = _FORMAT
    version: int = _VERSION
    fingerprint: str
    round: int | None = None
    site: str | None = None
    broadcasts: ListOf[str]
    shares: str | None = None

    def content(self) -> RecordDict:
        return RecordDict({_RECORD: ConfigRecord(self.given())})

    @classmethod
    def inside(cls, content: RecordDict) -> Self:
        with naming("cannot read the server's request"):
            record = dict(content.config_records.get(_RECORD, {}))
            check_format(record, _FORMAT, _VERSION)
            return cls.read(record)


def answer_with(update: Update | Envelope | None) -> RecordDict:
    """An update is padded, since its size shows through TLS and zeros are short."""
    if update is None:
        return RecordDict()
    if isinstance(update, Envelope):
        return holding(update=update.to_json())
    frame = replace(update, vector=update.vector[:0]).to_json()
    size = len(frame) + (_WIDEST_NUMBER + 1) * len(update.vector)
    return holding(update=update.to_json().ljust(size))


def holding(**texts: str) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({**texts})})


def text_inside(content: RecordDict, key: str) -> str | None:
    text = dict(content.config_records.get(_RECORD, {})).get(key)
    return text if isinstance(text, str) else None


def message_inside(content: RecordDict, key: str, kind: type[_Kind]) -> _Kind:
    if (text := text_inside(content, key)) is None:
        raise FormatError(f"its reply holds no {key}")
    return kind.from_json(text)
