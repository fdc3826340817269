"""The requests and replies between the two apps, as Flower records."""

import logging
from dataclasses import replace
from typing import Any, Self, TypeVar

from flwr.app import ConfigRecord, Error, RecordDict
from flwr.common.constant import ErrorCode

from fedbotorch.errors import FormatError, escape_record
from fedbotorch.formats import check_format, prefix_errors
from fedbotorch.formats.schema import ListOf, Schema
from fedbotorch.messages import Ballot, Envelope, Message, Update

# A child of Flower's logger shows in `flwr log` and in a node's output.
logger = logging.getLogger("flwr.fedbotorch")
logger.addFilter(escape_record)

_FORMAT, _VERSION = "fedbotorch.flower", 1
_RECORD = "fedbotorch"
_Kind = TypeVar("_Kind", bound=Message)
_WIDEST_NUMBER = len("-1.2345678901234567e-100")

# A node sends only these fixed errors, so that none can reveal its data.
_CODE = ErrorCode.CLIENT_APP_RAISED_EXCEPTION
OTHER_FEDERATION = Error(_CODE, "it has agreed to another federation")
OTHER_SITE = Error(_CODE, "its node config names another site than its key does")
RELEASED = Error(_CODE, "it already holds this round's broadcast, or a later one")
FAILED = Error(_CODE, "it could not start or go on; its own log has the cause")


class Request(Schema):
    """Asks a site for its update in `round`, or without a round to finish its trials.

    A site that is to finish, and whose vote is not in `broadcasts`, first replies with
    its ballot, and is then asked again.

    Attributes:
        site: The owner of the node's key, or None if the server checks no keys.
        broadcasts: All broadcasts so far, in JSON, so that a late site can catch up.
        shares: A secure sum's request, in JSON. The node then answers as a holder.
    """

    format: str = _FORMAT
    version: int = _VERSION
    fingerprint: str
    round: int | None = None
    site: str | None = None
    broadcasts: ListOf[str]
    shares: str | None = None

    @classmethod
    @prefix_errors("cannot read the server's request")
    def unpack(cls, content: RecordDict) -> Self:
        record = dict(content.config_records.get(_RECORD, {}))
        check_format(record, _FORMAT, _VERSION)
        return cls.read(record)


def pack(**fields: Any) -> RecordDict:
    """Return the content of a Flower message with these fields."""
    return RecordDict({_RECORD: ConfigRecord(fields)})


def pack_update(update: Update | Envelope) -> RecordDict:
    """Pad an update to a fixed length, since TLS hides no sizes and zeros are short."""
    # An envelope's length is fixed, and all of a ballot is public.
    if isinstance(update, Ballot | Envelope):
        return pack(update=update.to_json())
    empty = replace(update, vector=update.vector[:0]).to_json()
    length = len(empty) + (_WIDEST_NUMBER + 1) * len(update.vector)
    return pack(update=update.to_json().ljust(length))


def unpack_text(content: RecordDict, key: str) -> str | None:
    text = dict(content.config_records.get(_RECORD, {})).get(key)
    return text if isinstance(text, str) else None


def unpack_message(content: RecordDict, key: str, kind: type[_Kind]) -> _Kind:
    if (text := unpack_text(content, key)) is None:
        raise FormatError(f"its reply holds no {key}")
    return kind.from_json(text)
