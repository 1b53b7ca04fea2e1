"""firstword: how long a voice agent's callers wait for the model, and why."""

__version__ = "0.1.0"
