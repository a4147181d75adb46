"""The `stepc` command and `python -m stepc`: the process becomes the native program."""

import os
import signal
import sys
from typing import NoReturn

from ._native import built_file
from .errors import Error


def main() -> NoReturn:
    # Python ignores these at its start, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        program = built_file("stepc")
        os.execv(program, ["stepc", *sys.argv[1:]])
    except Error as error:
        sys.exit(f"stepc: error: {error}")
    except OSError as error:
        sys.exit(f"stepc: error: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
