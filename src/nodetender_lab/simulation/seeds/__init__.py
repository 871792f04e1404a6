"""Seeded fault schedules, and the checks that every one of them must pass."""
