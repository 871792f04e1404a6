# -b: report this moment as the boot. Slurm ignores a node that seems to have booted before it was asked to.
slurmd -b -N "$NODE"
