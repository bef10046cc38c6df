"""Errors that are the user's to mend, as opposed to our own mistakes."""

from config.errors import ConfigError
from models.errors import ModelError


class InputError(Exception):
    """A file, option or command cannot be used. The message names the cause, in one line."""


USER_ERRORS = (InputError, ConfigError, ModelError, OSError)


def one_line(error: Exception) -> str:
    text = str(error)
    if isinstance(error, OSError) and error.filename and error.strerror and not error.filename2:
        text = f"{error.filename}: {error.strerror}"
    return " ".join(text.splitlines())
