"""Grid Engine, through its command-line tools."""
