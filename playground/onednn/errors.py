"""The errors of `pg.verbose`. A damaged line raises none: it is listed in `Log.skipped`."""

from playground.errors import Error


class LogError(Error, ValueError):
    """What was asked of a log or an entry cannot be done. `message` says why."""

    __module__ = "playground.verbose"


class ReplayError(LogError):
    """An entry cannot be replayed, or its kernel disagrees with NumPy."""

    __module__ = "playground.verbose"
