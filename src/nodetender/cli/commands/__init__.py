"""One module for each family of commands. Each has a Typer named `commands`.

All of them are imported for `--help` and for the node agent, so they import anything heavy inside the
command that needs it.
"""
