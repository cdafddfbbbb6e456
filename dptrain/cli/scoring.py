"""The old place of a sub-command."""

from dptrain.cli.model_commands import predict as predict  # MOVED
