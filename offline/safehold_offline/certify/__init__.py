"""Certifies a mission: search, pack, check, sign."""

from safehold_offline.certify.mission import certify_mission

__all__ = ["certify_mission"]
