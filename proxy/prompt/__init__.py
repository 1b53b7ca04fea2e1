"""Reading and repairing requests. No I/O and no clock."""
