"""A user's datasets, models, loss and optimizer, which the jobs name by FILE.py:NAME."""

import torch
import torch.nn.functional as F
from torch import nn


def sentences():
    """Rows of three lengths, with a tag for each token."""
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(11, (3 + row % 3,), generator=generator) for row in range(40)]
    return [(ids, torch.where(ids == 0, -100, ids % 3)) for ids in rows]


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8, padding_idx=0)
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, ids):
        return self.head(self.attention(self.table(ids)))


def tagger(input_shape, num_outputs):
    return Tagger()


class Visits(torch.utils.data.Dataset):
    """Series in float64 and of two lengths, three for each person."""

    person = tuple(row // 3 for row in range(60))

    def __len__(self):
        return len(self.person)

    def __getitem__(self, row):
        generator = torch.Generator().manual_seed(row)
        series = torch.randn(4 + row % 2, 3, generator=generator, dtype=torch.float64)
        return series, series.mean()


def visits():
    return Visits()


class Recurrent(nn.Module):
    """It flattens its own parameters, as many published models do."""

    def __init__(self, kind, width, outputs):
        super().__init__()
        self.layer, self.head = kind(width, 4, batch_first=True), nn.Linear(4, outputs)

    def forward(self, series):
        self.layer.flatten_parameters()
        return self.head(self.layer(series.reshape(len(series), -1, self.layer.input_size))[0][:, -1])


def lstm(input_shape, num_outputs):
    return Recurrent(nn.LSTM, input_shape[-1], 1)


def gru(input_shape, num_outputs):
    return Recurrent(nn.GRU, input_shape[-1], num_outputs)


def huber(model, batch):
    series, target = batch
    return F.huber_loss(model(series)[:, 0], target, reduction="none")


def rmsprop(parameters):
    return torch.optim.RMSprop(parameters, lr=0.01)
