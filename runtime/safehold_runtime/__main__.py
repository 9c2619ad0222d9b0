from safehold_runtime.cli import main

main()
