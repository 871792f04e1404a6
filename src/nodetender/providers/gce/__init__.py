"""Google Compute Engine, over its REST API. docs/gce.md says how it behaves and what it needs."""
