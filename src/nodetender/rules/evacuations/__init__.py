"""Rules for nodes that the cloud is about to take."""

RULES = ()
