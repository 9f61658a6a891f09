"""The errors that a user can cause or fix. Each is shown as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class FlafError(Exception):
    """The base of FLAF's errors. Its message says what is wrong, where, and what to do.

    A unit that raises one is not retried, unless its class marks the error as temporary.
    """

    transient = False


class UsageError(FlafError):
    """A command line or an API call is wrong."""


class ConfigError(FlafError):
    """A configuration file, or a file that it names, is wrong."""


class AnalysisError(FlafError):
    """The analyst's code or expression raised, or returned something unusable."""


class MissingColumn(AnalysisError):
    """A configured expression reads a column that the tuples lack."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class InputError(FlafError):
    """An input file is damaged, or does not hold what the analysis needs."""


class MissingBranch(InputError, AttributeError):
    """An input lacks a branch. As an AttributeError it makes `hasattr(events.Jet, "x")` work."""


class StorageError(FlafError):
    """Storage refused an operation, or a transfer arrived damaged."""

    transient = True


class StorageUnavailable(StorageError):
    """Storage did not answer, so it is unknown whether the file exists."""


class FormatError(FlafError):
    """A file that FLAF wrote is damaged, or comes from a newer release."""


class RunStopped(FlafError):
    """The run cannot go on safely, or ended with work undone."""


def check_version(found: int, known: int, what: object) -> None:
    """Raise a FormatError if `what` is stored in a newer format than this release knows."""
    if found > known:
        raise FormatError(
            f"{what} comes from a newer release: it has format {found}, and this one reads up to "
            f"{known}. Upgrade FLAF."
        )


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest matches, with a leading space, or "" if none."""
    by_case = {name.lower(): name for name in known}
    near = get_close_matches(word.lower(), by_case, n=3, cutoff=0.6)
    return f" Did you mean {' or '.join(repr(by_case[name]) for name in near)}?" if near else ""
