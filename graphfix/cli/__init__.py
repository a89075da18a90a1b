"""The command line."""

import atexit
import gc
import io
import os
import signal
import sys

from graphfix.cli.commands import app
from graphfix.errors import InputError, printable


class _Output(io.TextIOWrapper):
    """Drops the text once its reader has gone, as `head` does, so that the job ends with its own exit code."""

    def write(self, text: str) -> int:
        try:
            super().write(text)
            self.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
        return len(text)


def main() -> None:
    sys.stdout, sys.stderr = (
        stream and _Output(stream.buffer, stream.encoding, "backslashreplace") for stream in (sys.stdout, sys.stderr)
    )
    # A run makes many small objects that live long, and Python's collector would go over them again and again.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half-written files are cleared away
    try:
        app()
    except (InputError, OSError, MemoryError) as error:
        print(f"Error: {printable(str(error) or 'Out of memory.')}", file=sys.stderr)
        sys.exit(2)
