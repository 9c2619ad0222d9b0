"""Asks whether recorded telemetry bears out a mission's assumptions. See docs/audit.md."""
