"""Getting nodetender onto a cluster and off it again: `init`, `doctor` and `uninstall`."""
