"""Switching servers off and on, behind `model.ports.PowerControl`."""
