"""The ledger: every launch, instance and event, and whatever a rule must remember."""
