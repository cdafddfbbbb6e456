"""How `generate` chooses each token. This is checked before torch is loaded."""

from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from dptrain.config.fields import Range
from dptrain.errors import DptrainError


def _setting(default: float | None, kind: type, help: str, **limits: float) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help, "range": Range(**limits)})


@dataclass(frozen=True)
class Decoding:
    """The flags of `dptrain generate`, which are the keywords of `Trained.generate`."""

    count: int | None = _setting(None, int, "sample N texts from no prompt", at_least=1, at_most=10**9)
    max_new_tokens: int = _setting(256, int, "the most tokens in a text; 256", at_least=1, at_most=2**15)
    temperature: float | None = _setting(
        None, float, "sample at this temperature; 0 takes the likeliest token", at_least=0, at_most=100
    )
    top_k: int | None = _setting(None, int, "sample from the N likeliest tokens", at_least=1)
    top_p: float | None = _setting(
        None,
        float,
        "sample from the likeliest tokens that together have this probability",
        above=0,
        at_most=1,
    )
    beams: int = _setting(1, int, "search with N beams", at_least=1, at_most=100)
    length_penalty: float = _setting(
        1.0, float, "divide a beam's log-probability by its length to this power; 1", at_least=-10, at_most=10
    )
    repetition_penalty: float = _setting(1.0, float, "above 1, earlier tokens are less likely", above=0)
    no_repeat_ngram: int = _setting(0, int, "never repeat a run of N tokens", at_least=0)
    seed: int | None = _setting(None, int, "makes sampling repeatable", at_least=0, below=2**32)
    batch_size: int = _setting(16, int, "texts in memory at once; 16", at_least=1)

    def __post_init__(self) -> None:
        for setting in fields(self):
            _check_number(setting, getattr(self, setting.name))
        if self.temperature == 0 and (self.top_k or self.top_p):
            raise DptrainError("--top-k and --top-p act on sampling, which --temperature 0 turns off")
        if self.count is not None and (self.beams > 1 or not self.samples):
            raise DptrainError(
                "--count samples its texts; with --beams or --temperature 0 they would all be the same"
            )
        if self.length_penalty != 1 and self.beams == 1:
            raise DptrainError("--length-penalty does nothing without --beams")

    @property
    def samples(self) -> bool:
        """Whether tokens are drawn at random. A prompt gets the likeliest ones unless a setting says so."""
        if self.temperature == 0:
            return False
        return any(value is not None for value in (self.temperature, self.top_k, self.top_p, self.count))

    def for_transformers(self) -> dict[str, Any]:
        """The settings by their names in a GenerationConfig."""
        settings: dict[str, Any] = {
            "do_sample": self.samples,
            "num_beams": self.beams,
            "length_penalty": self.length_penalty,
            "repetition_penalty": float(self.repetition_penalty),
            "no_repeat_ngram_size": self.no_repeat_ngram,
        }
        if self.samples:
            settings["temperature"] = float(self.temperature or 1)
            settings["top_k"] = self.top_k or 0  # 0 keeps every token
            settings["top_p"] = self.top_p or 1.0
        return settings


def _check_number(setting: Field[Any], value: Any) -> None:
    if value is None and setting.default is None:
        return
    allowed = setting.metadata["range"]
    whole = setting.metadata["kind"] is int
    if not isinstance(value, Integral if whole else Real) or float(value) not in allowed:
        wanted = str(allowed).replace("finite", "whole") if whole else str(allowed)
        raise DptrainError(f"{flag(setting.name)} must be {wanted}, not {value!r}")


def flag(name: str) -> str:
    """A field of Decoding as the command spells it."""
    return f"--{name.replace('_', '-')}"
