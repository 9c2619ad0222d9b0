"""The entry point. It imports next to nothing, so that an early Ctrl-C is caught too."""

import sys


def main() -> None:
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
