"""Failures that the user can mend. The command line shows each as one message, never a traceback."""


class Problem(Exception):
    """The machine would not do it."""

    exit_code = 1


class BadInput(Problem):
    """A flag, file or setting is wrong."""

    exit_code = 2
