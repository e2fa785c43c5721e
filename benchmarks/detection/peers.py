"""Other projects' detectors, all causal. docs/evaluation.md gives their sizes and why."""

from collections.abc import Callable

import numpy as np
import torch
from krcf import RandomCutForest
from pyod.models.ts_anomaly_transformer import AnomalyTransformer, _score_windows
from pyod.models.ts_lstm import LSTMAD
from river import anomaly, preprocessing
from sklearn.ensemble import IsolationForest

from millwatch.schemas.errors import Refusal

# Each takes (rows, sensors) to train on, and returns a function that scores the rows after them.
Scoring = Callable[[np.ndarray], np.ndarray]

SEED = 0
WINDOW = 24
TRAINING_ROWS = 4000  # the newest; bounds the networks' training
LSTM_STEPS, TRANSFORMER_STEPS, BATCH = 400, 150, 32
MEMORY_ROWS, MEMORY_EPOCHS, MEMORY_THRESHOLD = 256, 500, 0.1  # the last is the authors' default


def random_cut_forest(history: np.ndarray) -> Scoring:
    def score(rows: np.ndarray) -> np.ndarray:
        forest = RandomCutForest(
            {
                "dimensions": history.shape[1],
                "shingle_size": 4,
                "num_trees": 50,
                "sample_size": 256,
                "random_seed": SEED,
                "parallel_execution_enabled": False,
            }
        )
        for point in history.tolist():
            forest.update(point)
        scores = []
        for point in rows.tolist():
            scores.append(forest.score(point))
            forest.update(point)
        return np.array(scores)

    return score


def half_space_trees(history: np.ndarray) -> Scoring:
    def score(rows: np.ndarray) -> np.ndarray:
        model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=SEED)
        for row in history.tolist():
            model.learn_one(dict(enumerate(row)))
        scores = []
        for row in rows.tolist():
            point = dict(enumerate(row))
            scores.append(model.score_one(point))
            model.learn_one(point)
        return np.array(scores)

    return score


def isolation_forest(history: np.ndarray) -> Scoring:
    forest = IsolationForest(random_state=SEED).fit(history)
    return lambda rows: -forest.score_samples(rows)


def lstm(history: np.ndarray) -> Scoring:
    train = _for_networks(history)
    epochs = max(1, round(LSTM_STEPS * BATCH / (len(train) - WINDOW)))
    model = LSTMAD(WINDOW, hidden_size=32, n_layers=1, epochs=epochs, lr=5e-3, batch_size=BATCH)
    model.fit(train)
    return lambda rows: _in_parts(
        lambda part: model.decision_function(part)[WINDOW:], history, rows
    )


def anomaly_transformer(history: np.ndarray) -> Scoring:
    train = _for_networks(history)
    step = max(1, len(train) // 1000)
    epochs = max(1, round(TRANSFORMER_STEPS * BATCH * step / (len(train) - WINDOW)))
    model = AnomalyTransformer(
        WINDOW, d_model=32, n_heads=2, n_layers=2, epochs=epochs, lr=2e-3, step=step, device="cpu"
    )
    model.fit(train)

    def newest(part: np.ndarray) -> np.ndarray:
        # The public method also scores a row by the windows that end after it.
        windows = torch.tensor(part[1:], dtype=torch.float32).unfold(0, WINDOW, 1).transpose(1, 2)
        return _score_windows(model.model_, windows, torch.device("cpu"), WINDOW)[:, -1]

    return lambda rows: _in_parts(newest, history, rows)


def memstream(history: np.ndarray) -> Scoring:
    """Bhatia et al., WWW 2022. It has no package, so this follows the authors' description."""
    torch.manual_seed(SEED)
    first = history[np.linspace(0, len(history) - 1, min(len(history), MEMORY_ROWS)).astype(int)]

    def scaling(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = rows.std(axis=0)
        return rows.mean(axis=0), np.where(spread > 1e-9, spread, np.inf)

    mean, spread = scaling(first)
    clean = torch.tensor((first - mean) / spread, dtype=torch.float32)
    width = history.shape[1]
    encoder = torch.nn.Linear(width, 2 * width)
    network = torch.nn.Sequential(encoder, torch.nn.Tanh(), torch.nn.Linear(2 * width, width))
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-2)
    for _ in range(MEMORY_EPOCHS):
        optimiser.zero_grad()
        (network(clean + 0.001 * torch.randn_like(clean)) - clean).square().mean().backward()
        optimiser.step()
    weight, bias = encoder.weight.detach().numpy().T, encoder.bias.detach().numpy()

    def score(rows: np.ndarray) -> np.ndarray:
        kept, (mean, spread) = first.copy(), scaling(first)
        memory = np.tanh((kept - mean) / spread @ weight + bias)
        scores, stored = np.empty(len(rows)), 0
        for index, row in enumerate(rows):
            code = np.tanh((row - mean) / spread @ weight + bias)
            scores[index] = np.abs(memory - code).sum(axis=1).min()
            if scores[index] <= MEMORY_THRESHOLD:
                memory[stored % len(kept)], kept[stored % len(kept)] = code, row
                mean, spread = scaling(kept)
                stored += 1
        return scores

    return score


def _for_networks(history: np.ndarray) -> np.ndarray:
    if len(history) < 2 * WINDOW:
        raise Refusal("the history is too short")
    torch.manual_seed(SEED)
    return history[-TRAINING_ROWS:]


def _in_parts(score: Scoring, history: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each part begins with the window before its first row."""
    joined, size = np.r_[history[-WINDOW:], rows], 5000
    return np.concatenate([score(joined[i : i + WINDOW + size]) for i in range(0, len(rows), size)])
