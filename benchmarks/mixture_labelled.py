"""How well `Mixture` recovers the labels of real tables, beside mclust, scikit-learn and StepMix.

STEADFIT_DATA=... python benchmarks/mixture_labelled.py FOLDER [peers] [ours] [table]

Each result is stored in FOLDER, and one that is there is not computed again.
"""

import json
import sys
import warnings
from pathlib import Path

import mixture_peers as peers
import pandas as pd
from joblib import Parallel, delayed
from mixture_tables import KEPT_BACK, MIXED, NUMERIC
from sklearn.metrics import adjusted_rand_score

import steadfit


def gaussian_mixture(table, k):
    form = "full" if table.shape[1] <= 100 else "auto"  # as the manual advises
    models = (steadfit.GaussianMixture(count, covariance_type=form) for count in ("auto", k))
    return [model.fit_predict(table) for model in models]


def mixture(table, k):
    return [steadfit.Mixture(count).fit_predict(table) for count in ("auto", k)]


PARTS = {
    "peers": [(peers.mclust, NUMERIC), (peers.scikit_learn, NUMERIC), (peers.stepmix, MIXED)],
    "ours": [(gaussian_mixture, NUMERIC), (mixture, NUMERIC + MIXED)],
}


def measure(folder, method, labelled):
    path = folder / f"{method.__name__} {labelled.source.replace('/', ' ')}.json"
    if path.exists():
        return
    warnings.simplefilter("ignore")
    table, labels = labelled.read()
    unknown, given = method(table, len(set(labels)))
    result = {
        "table": labelled.source,
        "method": method.__name__,
        "true k": len(set(labels)),
        "k": len(set(unknown)),
        "unknown": adjusted_rand_score(labels, unknown),
        "given": adjusted_rand_score(labels, given),
    }
    path.write_text(json.dumps(result))


def print_tables(folder):
    results = pd.DataFrame(json.loads(path.read_text()) for path in folder.glob("*.json"))
    back = [labelled.source for labelled in KEPT_BACK]
    for tables in (NUMERIC, MIXED):
        own = results[results["table"].isin([labelled.source for labelled in tables])]
        wide = own.pivot(index="table", columns="method", values=["k", "unknown", "given"])
        means = {
            "mean, tuned on": wide[~wide.index.isin(back)].mean(),
            "mean, kept back": wide[wide.index.isin(back)].mean(),
            "mean": wide.mean(),
        }
        print(pd.concat([wide, pd.DataFrame(means).T]).round(3).to_string())


if __name__ == "__main__":
    folder, parts = Path(sys.argv[1]), sys.argv[2:] or [*PARTS, "table"]
    folder.mkdir(exist_ok=True)
    jobs = [(one, table) for part in parts for one, some in PARTS.get(part, []) for table in some]
    Parallel(-1)(delayed(measure)(folder, *job) for job in jobs)
    if "table" in parts:
        print_tables(folder)
