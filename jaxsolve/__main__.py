"""python -m jaxsolve script.py [arguments]
python -m jaxsolve -m module [arguments]

Runs a program after `jaxsolve.install()`.
"""

import os
import sys
from pathlib import Path


def _main(arguments: list[str]) -> None:
    first = arguments[0] if arguments else ""
    if first in ("-h", "--help"):
        print(__doc__)
        return
    if not first or (first.startswith("-") and (first != "-m" or len(arguments) < 2)):
        sys.exit(__doc__)
    if first != "-m" and not Path(first).exists():
        sys.exit(f"python -m jaxsolve: there is no file {first!r}")
    interpreter = sys.orig_argv[1 : -len(arguments)]
    options = interpreter[: -2 if interpreter[-1] == "jaxsolve" else -1]
    launcher = Path(__file__).parent / "dropin/_launcher.py"
    os.execv(sys.executable, [sys.executable, *options, str(launcher), *arguments])


if __name__ == "__main__":
    _main(sys.argv[1:])
