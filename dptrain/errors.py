"""The errors and the warning that users are meant to see."""


class DptrainError(Exception):
    """Bad input or a refused setting. The command prints the message alone, without a traceback."""


class SettingError(DptrainError):
    """An error whose message mentions only settings.

    Other errors may quote a row of private data, so only these are ever saved to a file.
    """


class RunError(DptrainError):
    """A failure in a step that is no fault of one unit's rows. Unlike those, it always stops the run."""


class DptrainWarning(UserWarning):
    """What the command prints as a note, such as rows that were left out."""


def brief(error: BaseException) -> str:
    """Another library's error as one short line, for use inside a DptrainError."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
