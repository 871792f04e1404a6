"""The checks of `doctor`. Each is a function that yields what it finds, and is reported under its name."""
