"""A small neural network on piecewise-linear codes of the columns (Gorishniy et al., 2022)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from steadfit.cascade.budget import Budget
from steadfit.cascade.data.features import NodeRows, Warp, warp_columns
from steadfit.cascade.nodes.base import CascadeNode, NodeFit
from steadfit.cascade.objectives.base import IDENTITY, Objective
from steadfit.cascade.objectives.regression import SQUARED

_HIDDEN = (128, 128, 128)
_PIECES, _CODED_COLUMNS = 12, 32
_BATCH = 128
_MOST_ROWS, _MOST_STEPS = 100_000, 20_000
_RATE, _WARM_UP, _WEIGHT_DECAY, _BETA_1, _BETA_2 = 4e-3, 0.1, 0.05, 0.9, 0.99
# Keeps the moments of a dead unit from fading into subnormal numbers, which are slow.
_TINY = 1e-12

Layers = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Perceptron:
    """Predicts by a multilayer perceptron on the piecewise-linear encoding of the columns."""

    warp: Warp
    coded: np.ndarray
    pieces: np.ndarray  # (2, k): where each piece of a coded column begins and ends
    centre: np.ndarray
    layers: Layers

    def predict(self, X: np.ndarray) -> np.ndarray:
        codes = _piecewise_linear_encoding(self.warp.apply(X), self.coded, self.pieces)
        scores = _forward(self.layers, codes - self.centre)[-1].astype(float)
        return scores[:, 0] if scores.shape[1] == 1 else scores


@dataclass(frozen=True)
class Network(CascadeNode):
    """Trains a multilayer perceptron for a fixed number of epochs."""

    epochs: int = 40

    rows_to_average = 20_000
    takes_objective = True
    relative_cost = 1

    def fit(self, train: NodeRows, held_out: NodeRows | None, seed: int, budget: Budget) -> NodeFit:
        warp, rows = warp_columns(train.at_most(_MOST_ROWS, seed), ranked=True)
        coded, pieces = _quantile_pieces(rows.X[:, :_CODED_COLUMNS])
        codes = _piecewise_linear_encoding(rows.X, coded, pieces)
        centre = codes.mean(axis=0)
        steps = min(self.epochs * -(-len(rows) // _BATCH), _MOST_STEPS)
        rng = np.random.default_rng(seed)
        layers = _train_adamw(codes - centre, rows, self.objective or SQUARED, steps, rng, budget)
        return NodeFit(Perceptron(warp, coded, pieces, centre, layers))


def _quantile_pieces(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quantiles = np.quantile(X, np.linspace(0, 1, _PIECES + 1), axis=0, method="lower").T
    found = [
        (column, low, high)
        for column, edges in enumerate(map(np.unique, quantiles))
        for low, high in pairwise(edges)
        if len(edges) > 2
    ]
    table = np.array(found, dtype=np.float32).reshape(-1, 3).T
    return table[0].astype(int), table[1:]


def _piecewise_linear_encoding(X: np.ndarray, coded: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Append a column for each quantile bin, which ramps from 0 to 1 across that bin."""
    low, high = pieces
    return np.hstack([X, np.clip((X[:, coded] - low) / (high - low), 0, 1)])


def _forward(layers: Layers, X: np.ndarray) -> list[np.ndarray]:
    """Return the input, and the output of each layer."""
    outputs = [X]
    for depth, (weights, bias) in enumerate(layers, start=1):
        total = outputs[-1] @ weights + bias
        outputs.append(total if depth == len(layers) else np.maximum(total, 0, out=total))
    return outputs


def _backpropagate(
    layers: Layers, outputs: list[np.ndarray], error: np.ndarray, gradients: Layers
) -> None:
    """Fill `gradients` by backpropagation of `error`, the loss's gradient at the output layer."""
    for depth in reversed(range(len(layers))):
        np.matmul(outputs[depth].T, error, out=gradients[depth][0])
        error.sum(axis=0, out=gradients[depth][1])
        if depth:
            error = (error @ layers[depth][0].T) * (outputs[depth] > 0)


def _views(flat: np.ndarray, shapes: list[tuple[int, int]]) -> Layers:
    """Return each layer's weights and bias as views of one array, to be updated at once."""
    ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in shapes])
    parts = zip(np.split(flat, ends[:-1]), shapes, strict=True)
    return [(part[: -shape[1]].reshape(shape), part[-shape[1] :]) for part, shape in parts]


def _train_adamw(
    X: np.ndarray, rows: NodeRows, objective: Objective, steps: int, rng: Any, budget: Budget
) -> Layers:
    """Return layers trained by AdamW, with a linear warm-up and decay of the learning rate."""
    shapes = list(pairwise([X.shape[1], *_HIDDEN, rows.y[0].size]))
    size = sum((inputs + 1) * outputs for inputs, outputs in shapes)
    values, gradient, mean, square = (np.zeros(size, dtype=np.float32) for _ in range(4))
    layers, gradients = _views(values, shapes), _views(gradient, shapes)
    for weights, _ in layers:
        weights[:] = rng.normal(size=weights.shape) / np.sqrt(len(weights))
    y, link = rows.y.reshape(len(rows), -1), objective.link or IDENTITY
    layers[-1][1][:] = link.apply(np.zeros(y.shape[1]))
    batches = rng.choice(len(y), (steps, _BATCH), p=rows.weights / rows.weights.sum())
    for step, batch in enumerate(batches, start=1):
        budget.check()
        outputs = _forward(layers, X[batch])
        error = objective.derivatives(y[batch], link.undo(outputs[-1]))[0] / _BATCH
        _backpropagate(layers, outputs, error.astype(np.float32), gradients)
        gradient += _TINY
        mean += (1 - _BETA_1) * (gradient - mean)
        square += (1 - _BETA_2) * (gradient * gradient - square)
        rate = _RATE * min(step / steps / _WARM_UP, (1 - step / steps) / (1 - _WARM_UP))
        bias_correction = (1 - _BETA_2**step) ** 0.5 / (1 - _BETA_1**step)
        values *= 1 - rate * _WEIGHT_DECAY
        values -= rate * bias_correction * mean / (np.sqrt(square) + 1e-7)
    return layers
