"""The old place of a sub-command."""

from dptrain.cli.sharing_commands import export as export  # MOVED
