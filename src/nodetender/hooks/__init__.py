"""The programs that Slurm runs. They read no settings, and never fail: a failure would cost a job."""
