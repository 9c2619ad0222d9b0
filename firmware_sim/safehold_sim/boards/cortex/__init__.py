"""The Cortex-M4F board: its port of the C core, the build, and the emulator."""
