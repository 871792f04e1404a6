"""Rules for any node, in a pool or not."""

RULES = ()
