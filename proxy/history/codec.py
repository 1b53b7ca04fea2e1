"""An entry, which is a record or a timing, to stored bytes and back.

What is stored is its JSON line, so fields that this release does not know are kept. Most of a line is the names of
fields, so it is deflated against a dictionary of them. Each history keeps the dictionary that it was made with.
"""

import zlib
from typing import Any

import msgspec

from proxy.lenient import ANY, decode, dig
from proxy.model.dialogue import Dialogue
from proxy.model.enums import FindingCode
from proxy.model.record import Record
from proxy.model.shadow import EVENT as SHADOW_EVENT
from proxy.model.shadow import ShadowRecord
from proxy.model.timing import TurnTiming

Entry = Record | TurnTiming

RECORD = msgspec.json.Decoder(Record, strict=False)  # a trip through pandas turns 5 into 5.0
TIMING = msgspec.json.Decoder(TurnTiming, strict=False)
SHADOW = msgspec.json.Decoder(ShadowRecord, strict=False)
_WINDOW, _MEMORY_LEVEL = 13, 5  # small, since setting up costs more than deflating one line


def new_dictionary() -> bytes:
    fields = [msgspec.structs.fields(kind) for kind in (TurnTiming, Dialogue, Record)]
    return msgspec.json.encode(
        [{each.name: None if each.default is msgspec.NODEFAULT else each.default for each in own} for own in fields]
    )


def pack(line: bytes, dictionary: bytes) -> bytes:
    packer = zlib.compressobj(wbits=_WINDOW, memLevel=_MEMORY_LEVEL, zdict=dictionary)
    return packer.compress(line) + packer.flush()


def unpack(body: bytes, dictionary: bytes) -> bytes:
    return zlib.decompressobj(_WINDOW, dictionary).decompress(body)


def read_entry(line: bytes) -> Entry | None:
    """None for a shadow's record too, which is in no figure about callers."""
    found = read_line(line)
    return None if isinstance(found, ShadowRecord) else found


def read_line(line: bytes) -> Entry | ShadowRecord | None:
    if entry := decode(line, RECORD) or decode(line, TIMING):
        return decode(line, SHADOW) if entry.event == SHADOW_EVENT else entry
    fields: Any = decode(line, ANY)
    if isinstance(found := dig(fields, "findings"), list):  # a later release may know more of them
        line = msgspec.json.encode(fields | {"findings": [code for code in found if code in list(FindingCode)]})
    return decode(line, RECORD)
