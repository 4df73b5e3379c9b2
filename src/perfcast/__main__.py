"""`perfcast`, and `python -m perfcast`."""

import sys


def start() -> None:
    """Run the command line. Ctrl+C is quiet even while it is being imported."""
    try:
        from perfcast.cli.main import main

        main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    start()
