"""The exceptions that the command line shows without a traceback."""


class UserError(ValueError):
    """A problem that the user can fix. The message names the cause and the remedy."""


class Stopped(KeyboardInterrupt):
    """Training saved a checkpoint and stopped, on the signal whose number is its argument."""
