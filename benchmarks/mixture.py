"""Whether the default mixture finds the real clusters, beside scikit-learn's.

STEADFIT_DATA=... python benchmarks/mixture.py [misses] [auto] [real] [alarms] [rules] [small]
"""

import os
import sys
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from mixture_tables import KEPT_BACK, NUMERIC
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as Peer

from steadfit import GaussianMixture, Mixture
from steadfit.mixture.search import ranking

FLAT = ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "d31", "r15"]
REAL = ["iris", "wine", "wdbc", "ecoli", "glass"]
SEEDS = range(10)


def read(name):
    table = pd.read_csv(Path(os.environ["STEADFIT_DATA"]) / "clusters" / f"{name}.csv")
    return table.drop(columns="label").to_numpy(float), table["label"].to_numpy()


def fits(kind, X, k):
    """A fit for each seed, and the mean seconds for one."""
    kind(k, random_state=0).fit(X)  # compiles
    start = time.perf_counter()
    models = [kind(k, random_state=seed).fit(X) for seed in SEEDS]
    return models, (time.perf_counter() - start) / len(SEEDS)


def misses_a_cluster(means, truth):
    distances = cdist(means, truth)
    return any(len(set(distances.argmin(axis))) < len(truth) for axis in (0, 1))


def misses():
    print("| set | k | runs that miss | scikit-learn | s a fit | scikit-learn |")
    for name in FLAT:
        X, labels = read(name)
        truth = pd.DataFrame(X).groupby(labels).mean().to_numpy()
        runs = [fits(kind, X, len(truth)) for kind in (GaussianMixture, Peer)]
        missed = [sum(misses_a_cluster(one.means_, truth) for one in run[0]) for run in runs]
        cells = [name, len(truth), *missed, *(f"{run[1]:.2f}" for run in runs)]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def auto():
    print("| set | true k | k chosen, by seed | s a fit |")
    for name in FLAT:
        X, labels = read(name)
        models, taken = fits(GaussianMixture, X, "auto")
        chosen = " ".join(str(model.n_components_) for model in models)
        print(f"| {name} | {len(set(labels))} | {chosen} | {taken:.2f} |", flush=True)
    rng = np.random.default_rng(0)
    clouds = [
        rng.standard_normal((n, d)) @ rng.standard_normal((d, d))
        for n in (50, 200, 1000, 5000)
        for d in (1, 2, 3, 5, 10)
    ]
    ones = sum(GaussianMixture("auto").fit(X).n_components_ == 1 for X in clouds)
    print(f"Single Gaussians with k = 1: {ones} of {len(clouds)}")


def real():
    print("| set | mean ARI | scikit-learn |")
    means = []
    for name in REAL:
        X, labels = read(name)
        runs = [fits(kind, X, len(set(labels)))[0] for kind in (GaussianMixture, Peer)]
        indices = [[adjusted_rand_score(labels, one.predict(X)) for one in run] for run in runs]
        means.append(np.mean(indices, axis=1))
        print("| {} | {:.3f} | {:.3f} |".format(name, *means[-1]), flush=True)
    print("| average | {:.3f} | {:.3f} |".format(*np.mean(means, axis=0)))


def separated(rng):
    """2 to 6 clusters of random sizes and shapes in 2 to 8 columns, in random units."""
    k, d = rng.integers(2, 7), rng.integers(2, 9)
    centres = rng.standard_normal((k, d))
    centres *= 12 / pdist(centres).min()
    groups = []
    for centre in centres:
        axes = np.linalg.qr(rng.standard_normal((d, d)))[0] * rng.uniform(0.4, 1.6, d)
        groups.append(centre + rng.standard_normal((rng.integers(30, 300), d)) @ axes.T)
    return np.concatenate(groups) * 10 ** rng.uniform(-6, 6, d), int(k)


def alarms():
    tables = [separated(np.random.default_rng(seed)) for seed in range(100)]
    for given in (True, False):
        models = [GaussianMixture(k if given else "auto").fit(X) for X, k in tables]
        warned = sum(any(f.severity == "warning" for f in one.findings_) for one in models)
        right = sum(one.n_components_ == k for one, (_, k) in zip(models, tables, strict=True))
        print(f"k {'given' if given else 'auto'}: {warned} of 100 warn, {right} have the true k")


RULES = {
    "nothing": {},
    "overlap": {"_ENTROPY_SHARE": 0},
    "a component inside another": {"_NESTED_ROW_COST": 0},
    "each component": {"_COMPONENT_COST": 0},
    "each mean, under heavy tails": {"_MEAN_PRICE": 0},
    "too few rows": {"_MISSING_ROW_COST": 0},
}


def without_rule(rule):
    """Clusters too many or too few on made-up tables, and the mean Rand index on real ones."""
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    counted = [(X, len(set(y))) for X, y in map(read, ("s4", "r15"))]
    counted += [(rng.gamma(shape, size=(4000, 2)), 1) for shape in (4, 12)]
    counted += [(rng.gamma(6, size=(n, 1)), 1) for n in range(20, 320, 20)]
    real = [read(name) for name in REAL]
    tables = [table.read() for table in NUMERIC if table not in KEPT_BACK][:4]
    auto, mixed = GaussianMixture("auto", n_jobs=1), Mixture(n_jobs=1)

    def index(fits):
        return np.mean([adjusted_rand_score(y, one.fit_predict(X)) for one, X, y in fits]).round(3)

    with patch.multiple(ranking, __doc__=None, **RULES[rule]):
        return [
            rule,
            sum(abs(auto.fit(X).n_components_ - k) for X, k in counted),
            index((GaussianMixture(len(set(y)), n_jobs=1), X, y) for X, y in real),
            index((mixed, X, y) for X, y in tables),
        ]


def rules():
    print("| without the charge for | miscounted | k given | Mixture, k unknown |")
    for cells in Parallel(-1)(map(delayed(without_rule), RULES)):
        print("|", " | ".join(map(str, cells)), "|")


def small():
    tables = [np.random.default_rng(n).gamma(2, size=(n, 3 + n % 8)) for n in range(30, 70)]
    for rule in ("nothing", "each component"):
        with patch.multiple(ranking, __doc__=None, **RULES[rule]):
            split = sum(Mixture().fit(X).n_clusters_ > 1 for X in tables)
        print(f"Without the charge for {rule}, {split} of {len(tables)} small groups are split")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (misses, auto, real, alarms, rules, small)}
    for name in sys.argv[1:] or parts:
        parts[name]()
