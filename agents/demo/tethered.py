"""`millwatch`, ending when its standard input closes: even a killed demo leaves no worker."""

import os
import sys
import threading

from millwatch.agents.cli import main


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    main()
