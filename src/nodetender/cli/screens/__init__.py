"""The views, laid out for a terminal or a pipe."""
