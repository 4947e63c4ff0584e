"""The one exception that the command line shows without a traceback."""


class UserError(ValueError):
    """A problem that the user can fix. The message names the cause and the remedy."""
