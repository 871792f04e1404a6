"""A small Slurm. It answers the commands that the real adapter runs, as 22.05 would."""
