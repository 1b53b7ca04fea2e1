"""Which calls are in a share, such as those that are captured, traced or shadowed."""

import hashlib


def is_sampled(call_id: str, share: float) -> bool:
    """The same for all of a call's requests, on every replica."""
    digest = hashlib.sha256(call_id.encode()).digest()
    return int.from_bytes(digest[:4]) < share * 2**32
