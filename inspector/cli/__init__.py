"""The `inspector` command.

Each module declares its commands, and imports their implementation only when one is called. That keeps
`--help` and `coil-off` fast. Typer shows a command's docstring as its help text.
"""
