import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from steadfit import Mixture


@pytest.fixture(scope="session")
def blobs():
    """Makes k unit clusters whose nearest two centres are `gap` apart, and their labels."""

    def make(rows=200, d=4, k=3, gap=10.0, seed=0):
        rng = np.random.default_rng(seed)
        centres = rng.standard_normal((k, d))
        centres *= gap / pdist(centres).min()
        labels = np.repeat(np.arange(k), rows)
        return centres[labels] + rng.standard_normal((len(labels), d)), labels

    return make


@pytest.fixture(scope="session")
def codes():
    """The codes of a model's findings, or of those of one severity."""
    return lambda model, severity=None: {
        finding.code for finding in model.findings_ if severity in (None, finding.severity)
    }


@pytest.fixture(scope="session")
def cluster_set(reference_data):
    def read(name):
        table = pd.read_csv(reference_data / "clusters" / f"{name}.csv")
        return table.drop(columns="label").to_numpy(float), table["label"].to_numpy()

    return read


@pytest.fixture(scope="session")
def random_parameters():
    """Weights, means and covariance matrices of overlapping components."""

    def make(k, d, diagonal=False, seed=0):
        rng = np.random.default_rng(seed)
        roots = rng.standard_normal((k, d, d)) / np.sqrt(4 * d)
        covariances = roots @ roots.swapaxes(1, 2) + np.eye(d)
        means = rng.standard_normal((k, d)) * 3 / np.sqrt(d)
        return rng.dirichlet(np.full(k, 5)), means, covariances * (np.eye(d) if diagonal else 1)

    return make


@pytest.fixture(scope="session")
def naive_step():
    """The NumPy twin of the kernels: one E-step and M-step, a pattern of empty cells at a time.

    Returns each row's log density and probabilities, and the new weights, means and covariances.
    """

    def step(X, row_weights, weights, means, covariances):
        (n, d), k = X.shape, len(weights)
        joint, filled = np.zeros((n, k)), np.tile(X, (k, 1, 1))
        unseen = np.zeros((k, n, d, d)) if np.isnan(X).any() else np.zeros((k, 1, d, d))
        for seen in np.unique(~np.isnan(X), axis=0):
            rows = np.flatnonzero((~np.isnan(X) == seen).all(axis=1))
            for c, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
                own, values = covariance[np.ix_(seen, seen)], X[np.ix_(rows, seen)]
                if seen.any():
                    joint[rows, c] = multivariate_normal(mean[seen], own).logpdf(values)
                if not seen.all():
                    slopes = np.linalg.solve(own, covariance[seen])
                    filled[c, rows] = mean + (values - mean[seen]) @ slopes
                    unseen[c, rows] = covariance - covariance[:, seen] @ slopes
        joint += np.log(weights)
        density = logsumexp(joint, axis=1)
        probabilities = np.exp(joint - density[:, None])
        shares = probabilities.T * row_weights
        counts = shares.sum(axis=1)
        new_means = np.einsum("kn,knd->kd", shares, filled) / counts[:, None]
        deviations = filled - new_means[:, None]
        scatter = (deviations * shares[..., None]).swapaxes(1, 2) @ deviations
        scatter += np.einsum("kn,knij->kij", shares[:, : unseen.shape[1]], unseen)
        return (
            density,
            probabilities,
            counts / counts.sum(),
            new_means,
            scatter / counts[:, None, None],
        )

    return step


@pytest.fixture(scope="session")
def customers(examples):
    return pd.read_csv(examples / "customers.csv")


@pytest.fixture(scope="session")
def segments(customers):
    """A `Mixture` of the example's customers. Tests must not change it."""
    return Mixture(families={"left": "describe"}).fit(customers)
