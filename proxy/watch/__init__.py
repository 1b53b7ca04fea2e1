"""Reading replies. No I/O and no clock: bytes and their times in, a timeline out."""
