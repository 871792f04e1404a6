"""Pure functions from a snapshot and the settings to decisions. `order` lists them."""
