"""The node agent. It runs on every compute node, so it imports no database, cloud or web library."""
