"""The two sides of a table or a text file, once they have been parsed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from dptrain.data.encoding import Encoding
from dptrain.data.people import as_users
from dptrain.data.records.label_columns import as_targets
from dptrain.data.rows import Column, Origin, Rows

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Side(Generic[Parsed]):
    """The parsed inputs and labels of a whole file, and the `rows` of it that are on one side."""

    inputs: Parsed
    labels: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class Sides(Generic[Parsed]):
    """The training side, the test side if there is one, and whose each training row is."""

    train: Side[Parsed]
    test: Side[Parsed] | None
    users: np.ndarray | None  # the person's number for each training row; None without dataset.user
    held_out: float = 0.0  # dataset.test_share, where it applies
    test_users: np.ndarray | None = None  # as `users`, where the test metrics protect people too
    test_origin: Origin | None = None

    @property
    def units(self) -> int:
        """The number of training rows, or of people under dataset.user."""
        return len(self.train.rows) if self.users is None else int(self.users.max()) + 1

    def weights(self) -> np.ndarray:
        """Each training row's weight. A unit's weights sum to 1, which bounds its effect on a histogram."""
        if self.users is None:
            return np.broadcast_to(1.0, len(self.train.rows))
        return (1 / np.bincount(self.users))[self.users]

    def encode(
        self, encoding: Encoding, inputs: Callable[[Side[Parsed]], Column]
    ) -> tuple[Rows, Rows | None]:
        """The training and the test Rows. `inputs` turns a side into its model inputs."""

        def rows_of(side: Side[Parsed], users: np.ndarray | None) -> Rows:
            return Rows.of(inputs(side), as_targets(side.labels[side.rows], encoding), as_users(users))

        train = rows_of(self.train, self.users)
        if self.test is None:
            return train, None
        return train, replace(rows_of(self.test, self.test_users), origin=self.test_origin)
