"""The old home of `playground.dtypes`, until its importers have moved."""

from playground.dtypes import *  # noqa: F403
