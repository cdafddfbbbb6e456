"""Settings: their typed schema, their composition from conf/, and their checks. Nothing here needs torch."""

from dptrain.config.schema import Config

__all__ = ["Config"]
