"""Finding random draws that are unsound when several units run at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dptrain.findings.about_gradients import ForeignDraws, SeededDraws
from dptrain.privacy.randomness import GeneratorStates, forked_generators


def shared_draws(run: Callable[[], object], device: torch.device) -> ForeignDraws | SeededDraws | None:
    """How `run` draws random numbers, if it is in a way that is unsound for several units at once.

    torch.vmap gives each unit its own draw from torch's global generators, by its position in the chunk. That
    is sound only while those are secret. A draw from any other library would be shared by the whole chunk.
    """
    with forked_generators(device), _OwnSeeds() as seeds:
        before = GeneratorStates()
        run()
        libraries = [name for name in before.moved() if name != "torch"]
    if libraries:
        return ForeignDraws(libraries[0])
    return SeededDraws() if seeds.seen else None


class _OwnSeeds(TorchFunctionMode):
    """Notices a torch function that is called with a generator, or after the global one was seeded."""

    def __enter__(self) -> "_OwnSeeds":
        self.seen = False
        self._seed = torch.initial_seed()
        return super().__enter__()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("generator") is not None or torch.initial_seed() != self._seed:
            self.seen = True
        return func(*args, **kwargs)
