"""Slurm, through its command-line tools: their text is the one interface that every release has."""
