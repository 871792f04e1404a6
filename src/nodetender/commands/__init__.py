"""What a person asks for: `add`, `remove`, `evacuate`, `tidy`, and controls such as `pause`."""
