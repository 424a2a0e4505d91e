"""The `drover` command, for those who installed the wheel. `python -m drover` is the same."""

import os
import sys

from ._executable import build_command

# Drover exits with this status whenever it refuses to start.
_USAGE_STATUS = 2


def main() -> None:
    try:
        command = build_command()
    except RuntimeError as error:
        print(f"drover: {error}", file=sys.stderr)
        sys.exit(_USAGE_STATUS)
    os.execvp(command[0], command + sys.argv[1:])


if __name__ == "__main__":
    main()
