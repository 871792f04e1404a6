"""A real cluster on one machine, and the scenarios that the demo and the tests share."""
