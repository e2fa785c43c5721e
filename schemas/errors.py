"""The one error that users are meant to read."""


class Refusal(Exception):
    """Something the user can fix. The message says what was wrong, where, and what to do next.

    The command line prints it as one line, with no traceback.
    """
