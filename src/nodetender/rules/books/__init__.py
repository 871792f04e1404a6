"""Bookkeeping: what the readings mean for the ledger. Nothing here changes the world outside."""
