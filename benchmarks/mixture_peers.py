"""mclust, scikit-learn and StepMix on a table, each choosing among 1 to 9 clusters by BIC.

Each function gives two clusterings: with k unknown, and with k given.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

COUNTS = range(1, 10)
MCLUST = """
suppressMessages(library(mclust)); set.seed(0)
arguments <- commandArgs(TRUE); x <- read.csv(arguments[1])
# On the 30 columns of wdbc, some forms iterate for minutes unless they are stopped.
control <- if (ncol(x) == 30) emControl(itmax=c(200, 20)) else emControl()
bic <- mclustBIC(x, control=control, verbose=FALSE)
for (G in list(1:9, as.integer(arguments[2])))
    cat(Mclust(x, G=G, x=bic, verbose=FALSE)$classification, "\\n")
"""
# Armadillo needs Debian's OpenBLAS, on which mclust hangs on biopsy. So R gets the reference BLAS.
PLAIN_LIBRARIES = [
    str(path)
    for name in ("blas", "lapack")
    for path in Path("/usr/lib").glob(f"*/{name}/lib{name}.so.3")
]


def mclust(table, k):
    """At its defaults, which compare 14 forms of covariance."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        table.to_csv(file.name, index=False)
        printed = subprocess.check_output(
            ["Rscript", "-", file.name, str(k)],
            input=MCLUST.encode(),
            env=os.environ | {"LD_PRELOAD": " ".join(PLAIN_LIBRARIES)},
        )
    return np.loadtxt(printed.splitlines())


def by_bic(models, X, k):
    """`models` are fitted ones, of every count."""
    bics = {model: model.bic(X) for model in models}
    given = (model for model in models if model.n_components == k)
    return [min(among, key=bics.get).predict(X) for among in (models, given)]


def scikit_learn(table, k):
    """On standardised columns, with all four forms of covariance."""
    X = scale(table)
    models = [
        GaussianMixture(count, covariance_type=form, random_state=0).fit(X)
        for count in COUNTS
        for form in ("full", "tied", "diag", "spherical")
    ]
    return by_bic(models, X, k)


def stepmix(table, k):
    """With text and two-valued columns as categories, the rest standardised, and three starts."""
    from stepmix import StepMix
    from stepmix.utils import get_mixed_descriptor

    numeric = [name for name in table.select_dtypes("number") if table[name].nunique() > 2]
    codes = {name: pd.factorize(table[name])[0] for name in table if name not in numeric}
    coded = pd.DataFrame(codes).replace(-1, np.nan)
    coded[numeric] = scale(table[numeric])
    X, blocks = get_mixed_descriptor(coded, continuous_nan=numeric, categorical_nan=list(codes))
    steps = 1000 if len(table) < 4000 else 100  # Its default takes minutes on the longest table.
    settings = {"max_iter": steps, "random_state": 0, "verbose": 0, "progress_bar": 0}
    models = [
        StepMix(count, measurement=blocks, n_init=3, abs_tol=1e-5, **settings).fit(X)
        for count in COUNTS
    ]
    return by_bic(models, X, k)
