"""Faulty parts, each of which takes the place of a sound one to show that a check can fail."""

import math
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

import torch

from dptrain.errors import DptrainError
from dptrain.gradients import loop_engine
from dptrain.gradients.chunks import Chunks
from dptrain.gradients.engine import any_tensor
from dptrain.gradients.forms.outer import Outer
from dptrain.gradients.rules import linear
from dptrain.privacy import clipping, noise, step
from dptrain.privacy.contribution import Dense
from dptrain.privacy.mechanism import Mechanism
from dptrain.privacy.plan import Plan
from dptrain.privacy.randomness import GeneratorStates, Keystream, SecretGenerators
from dptrain.privacy.step import PrivateStep
from dptrain.privacy.units import Units
from dptrain.releases import planning
from dptrain.training import trainer

_PLACES = {}


def replaces(place, name):
    """Marks a class as a stand-in for `name` in a table of parts, or in the module that builds the part."""

    def mark(faulty):
        _PLACES[faulty] = place, name
        return faulty

    return mark


def plant(monkeypatch, faulty):
    """Until the test ends, whatever is built gets the faulty part."""
    place, name = _PLACES[faulty]
    parts = place if isinstance(place, dict) else vars(place)
    assert issubclass(faulty, parts[name])
    monkeypatch.setitem(parts, name, faulty)


# Clipping rules


@replaces(clipping.RULES, "global")
class NoClipping(clipping.Global):
    def clip(self, gradients, masks, bound, space):
        return super().clip(gradients, masks, bound * math.inf, space)


@replaces(clipping.RULES, "global")
class NanWeighted(clipping.Global):
    def clip(self, gradients, masks, bound, space):
        clipped = super().clip(gradients, masks, bound, space)
        return replace(clipped, weights=clipped.weights.masked_fill(clipped.norms.isnan(), math.nan))


@replaces(clipping.RULES, "per_layer")
class EachTensorGetsTheWholeBound(clipping.PerLayer):
    def clip(self, gradients, masks, bound, space):
        return super().clip(gradients, masks, bound * math.sqrt(len(gradients)), space)


@replaces(clipping.RULES, "automatic")
class AutomaticOvershoots(clipping.Automatic):
    def clip(self, gradients, masks, bound, space):
        return super().clip(gradients, masks, 1.01 * bound, space)


@replaces(clipping.RULES, "value")
class EachCoordinateGetsTheWholeBound(clipping.Value):
    def clip(self, gradients, masks, bound, space):
        return clipping.Value(value=self.norm).clip(gradients, masks, bound, space)


@replaces(clipping.RULES, "adaptive")
class CountNotCentred(clipping.Adaptive):
    def centred_count(self, norms, bound):
        return super().centred_count(norms, bound) - 0.5 * norms.isfinite().sum()


# Plans


@replaces(planning, "Plan")
class CountIsFree(Plan):
    def noise_scale(self, step, bound):
        return super().noise_scale(step, bound) * math.sqrt(1 - self.adaptive.count_share)


@replaces(planning, "Plan")
class MicrobatchesAtTheBound(Plan):
    sensitivity_factor = 1


@replaces(planning, "Plan")
class NoiseAtTheFirstBound(Plan):
    def noise_scale(self, step, bound):
        return super().noise_scale(step, torch.full_like(bound, self.rule.norm))


@replaces(planning, "Plan")
class CountWithHalfItsNoise(Plan):
    def count_scale(self, step):
        return super().count_scale(step) / 2


@replaces(planning, "Plan")
class DecayNotAccounted(Plan):
    def charges(self, start, stop):
        return super().charges(0, stop - start)


# Noise


@replaces(noise.KINDS, "laplace")
class L2UnderLaplace(noise.Laplace):
    order = 2


@replaces(noise, "Banded")
class BandsWithoutTheirNorm(noise.Banded):
    def add_to(self, total, scale):
        super().add_to(total, scale / self._norm)


@replaces(noise, "Independent")
class NoiseOnHalfTheCoordinates(noise.Independent):
    def add_to(self, total, scale):
        super().add_to(total[::2], scale)


@replaces(noise, "Independent")
class ATenthOfTheNoise(noise.Independent):
    def add_to(self, total, scale):
        super().add_to(total, scale / 10)


@replaces(noise, "Independent")
class TheSameNoiseEveryStep(noise.Independent):
    def add_to(self, total, scale):
        self._stream = Keystream(bytes(32), "noise")
        super().add_to(total, scale)


# Units and chunks


@replaces(trainer, "Units")
class RowsForPeople(Units):
    def rows(self, sampled, stream):
        return [rows.view(-1, 1) for rows in super().rows(sampled, stream)]


class _ByPosition:
    def integers(self, count, below):
        return torch.arange(count) // 6


class MicrobatchesCutInOrder(Units):
    def rows(self, sampled, stream):
        return super().rows(sampled, _ByPosition())


@replaces(trainer, "Chunks")
class ViewsClippedApart(Chunks):
    def __call__(self, units, seeds):
        return super().__call__(*([group.reshape(-1, 1) for group in groups] for groups in (units, seeds)))


@replaces(trainer, "Chunks")
class PartsNotWeighted(Chunks):
    """The parts of a unit that no chunk can hold are added up, where they should be averaged."""

    def __call__(self, units, seeds):
        for at, group in enumerate(units):

            def engine(part, rows=group.shape[1]):
                share = any_tensor(part).shape[1] / rows
                return [Dense(gradient.dense() / share) for gradient in self.engine(part)]

            yield from Chunks.__call__(replace(self, engine=engine), [group], seeds and [seeds[at]])


@replaces(trainer, "Chunks")
class OnlyTheLastChunk(Chunks):
    def __call__(self, units, seeds):
        return list(super().__call__(units, seeds))[-1:]


# Forms of gradients


@replaces(loop_engine, "Dense")
class ZeroTimesNanWrittenOut(Dense):
    def add_to(self, total, weights):
        total += torch.tensordot(weights, self.dense(), 1)


@replaces(linear, "Outer")
class ZeroTimesNanFactored(Outer):
    def add_to(self, total, weights):
        total += torch.tensordot(weights, self.dense(), 1)


@replaces(linear, "Outer")
class NoAllowanceForRounding(Outer):
    def squared_norms(self, mask=None):
        a, g = self.inputs, self.outputs
        if a.shape[2] == 1:  # nothing can cancel
            return super().squared_norms(mask)
        return ((a @ a.mT) * (g @ g.mT)).sum(3).sum(2).abs().sum(1)


# Mechanisms


@replaces(trainer, "Mechanism")
class UnmaskedCoordinatesSent(Mechanism):
    def _sum_kept(self, total, kept):
        super()._sum_kept(total, None)


@replaces(trainer, "Mechanism")
class UpdateInTheBufferOfTheSum(Mechanism):
    def release(self, step, chunks):
        if step == 0:
            buffer, zeros = self.layout.zeros(1), self.layout.zeros
            self.layout.zeros = lambda extra=0: buffer.zero_() if extra else zeros()
        return super().release(step, chunks)


# Private steps


@replaces(trainer, "PrivateStep")
class AlwaysChargesLater(PrivateStep):
    def take(self, charge_later=False):
        return super().take(charge_later=True)


@replaces(trainer, "PrivateStep")
class IgnoresTheLedgersErrors(PrivateStep):
    def _charge_until(self, stop):
        with suppress(DptrainError):
            super()._charge_until(stop)


@replaces(trainer, "PrivateStep")
class CountsOnWhatItGaveBack(PrivateStep):
    def charge(self):
        paid_until = self._paid_until
        super().charge()
        self._paid_until = paid_until


@replaces(trainer, "PrivateStep")
class GivesNothingBack(PrivateStep):
    def charge(self):
        if self.taken > self._paid_until:
            super().charge()


@replaces(trainer, "PrivateStep")
class RunsToTheEndOfThePlan(PrivateStep):
    def take(self, charge_later=False):
        self.stop = self.mechanism.plan.steps
        return super().take(charge_later)


@replaces(step, "SecretGenerators")
class CallersGeneratorsUsed(SecretGenerators):
    def in_use(self):
        return nullcontext()


@replaces(step, "SecretGenerators")
class SecretStatesLeftInPlace(SecretGenerators):
    @contextmanager
    def in_use(self):
        with super().in_use():
            yield
            secret = GeneratorStates()
        secret.restore()
