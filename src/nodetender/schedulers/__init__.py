"""Adapters that turn a scheduler's states into neutral facts, and neutral calls into its commands."""
