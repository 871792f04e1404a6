"""nodetender keeps an HPC cluster whole when its nodes vanish or go bad."""
