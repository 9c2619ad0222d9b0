"""The entry point. It imports next to nothing, so that an early Ctrl-C is caught too."""

import atexit
import gc
import sys


def main() -> None:
    # Imports make many objects that last. Collecting among them is a fifth of a short command.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    try:
        from safehold_runtime import cli
    except KeyboardInterrupt:
        sys.stderr.write("Interrupted.\n")
        if "--json" in sys.argv[1:]:
            sys.stdout.write('{"error": "Interrupted."}\n')
        sys.exit(130)  # console.EXIT_INTERRUPTED, which may not have loaded
    cli.main()


if __name__ == "__main__":
    main()
