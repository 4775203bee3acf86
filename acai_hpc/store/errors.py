"""Errors that a user can act on."""


class AcaiError(Exception):
    """A cause, and what to do about it. The CLI prints both, with no traceback."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}".rstrip())
        self.cause = cause
        self.remedy = remedy


class UsageError(AcaiError):
    """The command line or the spec is wrong."""

    exit_code = 2


class DamagedError(AcaiError):
    """Something in the store is missing, or is not what was written."""


class NewerFormatError(AcaiError):
    def __init__(self, what: object, version: int) -> None:
        super().__init__(
            f"{what} is in format {version}, which a newer acai wrote.",
            "Upgrade acai-hpc to read it.",
        )


def cause_of(error: Exception) -> str:
    """Without a remedy or a full stop, to go inside another sentence."""
    return (error.cause if isinstance(error, AcaiError) else str(error)).rstrip(".")
