"""The few fields of a request that are needed before it goes upstream."""

from typing import Any

import msgspec

from proxy.lenient import decode


class Head(msgspec.Struct, frozen=True, gc=False):
    model: Any = None
    stream: Any = None
    call: Any = None  # Vapi's
    previous_response_id: Any = None
    conversation: Any = None


_HEAD = msgspec.json.Decoder(Head)


def read_head(body: bytes) -> Head | None:
    return decode(body, _HEAD)
