"""Settings: their typed schema, their composition from conf/, and their checks. Nothing here needs torch.

What a user types takes three forms on its way to a run:

    overrides  KEY=VALUE words. splitting.py and overrides.py put them into Hydra's grammar.
    Settings   nested plain values, as a run's config.yaml has them. composition.py makes them, through Hydra,
               and normalising.py gives each value one form.
    Config     the dataclasses of schema.py, with every type and range checked by `loading.parse`.

The command or the Python function that was called parses them once, and hands on the last two forms together,
as the `ParsedSettings` of parsed.py.

known_keys.py lists the settings that exist. A setting must act: conflicts.py refuses combinations that cannot
work, idle_settings.py finds settings that do nothing, and idle_in_sweeps.py does so for each job of a sweep.
"""

from dptrain.config.schema import Config

__all__ = ["Config"]
