"""Rules for nodes that are being evacuated. The agent drives; the controller helps, and takes over."""

from nodetender.rules.evacuations import afterwards, interruptions, replacements, takeover

RULES = (
    interruptions.record_interruptions,
    takeover.take_over,
    replacements.power_up_replacements,
    afterwards.retire_evacuated,
    afterwards.reopen_outlived,
)
