"""The settings file: one module for each of its tables, and `loading` to read it."""
