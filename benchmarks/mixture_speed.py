"""The mixture's speed and memory, beside scikit-learn's and Armadillo's.

    python benchmarks/mixture_speed.py [build] [step] [overlap] [exchange] [whole] [rest] [compile]

`build` compiles mixture_armadillo.cpp, which `step`, `overlap` and `exchange` run. It needs g++ and
Debian's libarmadillo-dev and libopenblas-dev. ARMADILLO_INCLUDE names other Armadillo headers.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as Peer
from threadpoolctl import threadpool_info

from steadfit import GaussianMixture

# The form, columns, components and rows.
SHAPES = [
    ("diag", 7, 4, 400_000),
    ("diag", 32, 32, 100_000),
    ("diag", 100, 100, 50_000),
    ("full", 2, 16, 400_000),
    ("full", 7, 4, 400_000),
    ("full", 32, 16, 50_000),
]
PROGRAM = Path(tempfile.gettempdir()) / "steadfit-mixture-armadillo"
TEXTBOOK = {"search": False, "prior_strength": 0, "reg_covar": 1e-6}


def seconds(work, repeats=3):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def blobs(n, d, k, spread=3.0):
    """Unit clusters in shuffled rows, whose centres have this standard deviation in each column."""
    rng = np.random.default_rng(0)
    centres, labels = spread * rng.standard_normal((k, d)), rng.integers(k, size=n)
    return centres[labels] + rng.standard_normal((n, d)), labels, centres


def start_near(centres, form):
    """Starting values in scikit-learn's terms. Unit covariances are their own precisions."""
    k, d = centres.shape
    means = centres + 0.1 * np.random.default_rng(1).standard_normal((k, d))
    unit = np.ones((k, d)) if form == "diag" else np.tile(np.eye(d), (k, 1, 1))
    return {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": unit}


def step_seconds(kind, X, form, start, steps, **settings):
    """The time of a fit with more steps less that of a fit with one, for each step."""

    def fit(count):
        k = len(start["means_init"])
        kind(k, covariance_type=form, tol=0, max_iter=count, **start, **settings).fit(X)

    return (seconds(lambda: fit(1 + steps), 2) - seconds(lambda: fit(1), 2)) / steps


def build():
    include = [f"-I{path}" for path in filter(None, [os.environ.get("ARMADILLO_INCLUDE")])]
    flags = ["-O3", "-march=native", "-fopenmp", "-DNDEBUG", "-DARMA_DONT_USE_WRAPPER"]
    source = Path(__file__).with_name("mixture_armadillo.cpp")
    subprocess.run(["g++", *flags, *include, source, "-o", PROGRAM, "-lopenblas"], check=True)


def armadillo(job, form, model, X, *numbers):
    with tempfile.NamedTemporaryFile() as rows:
        X.tofile(rows.name)
        command = [PROGRAM, job, form, model, rows.name, *map(str, [len(X), *numbers])]
        # Armadillo's OpenMP threads use every core. BLAS threads inside them would only collide.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        return subprocess.check_output(command, env=environment, text=True).split()


def product_rate():
    """The floating-point operations a second of a large matrix product on every core."""
    a = np.random.default_rng(0).random((2000, 2000))
    return 2 * len(a) ** 3 / seconds(lambda: a @ a)


def operations(form, d, k):
    """For each row: the distances, and the moments as if every row belonged to every component."""
    each = 4 * d if form == "diag" else d * (d + 3)
    return k * each, k * each


def step(spread_of=lambda d: 3.0):
    """One EM step in float64, from the same start, with every core for everyone."""
    rate, ratios = product_rate(), []
    kernels = {pool["architecture"] for pool in threadpool_info() if "architecture" in pool}
    print(f"Matrix product: {rate / 1e9:.0f} GFLOP/s, with OpenBLAS's kernels for {kernels}\n")
    print("| shape | rows | ours, ms | scikit-learn | Armadillo | × | × | rate | float32, ms |")
    for form, d, k, n in SHAPES:
        X, _, centres = blobs(n, d, k, spread_of(d))
        start = start_near(centres, form)
        ours = step_seconds(GaussianMixture, X, form, start, 40, **TEXTBOOK)
        single = step_seconds(GaussianMixture, X.astype(np.float32), form, start, 40, **TEXTBOOK)
        peer = step_seconds(Peer, X, form, start, 4, init_params="random_from_data")
        model = GaussianMixture.from_parameters(*start.values(), form)
        with tempfile.NamedTemporaryFile() as saved:
            model.to_armadillo(saved.name)
            other, version = armadillo("time", form, saved.name, X, 3)
        # Only the moments that are really summed count toward the rate.
        shares = model.predict_proba(X[:2000])
        summed = (shares > np.finfo(float).eps * shares.max(axis=1, keepdims=True)).mean()
        distances, moments = operations(form, d, k)
        ratios.append((peer / ours, float(other) / ours))
        print(
            f"| {form}, {d}, {k} | {n:,} | {1e3 * ours:.1f} | {1e3 * peer:.0f} | "
            f"{1e3 * float(other):.0f} | {ratios[-1][0]:.1f} | {ratios[-1][1]:.1f} | "
            f"{n * (distances + summed * moments) / ours / rate:.0%} | {1e3 * single:.1f} |",
            flush=True,
        )
    print("Geometric means: {:.1f} and {:.1f}".format(*gmean(ratios)), f"(Armadillo {version})")


def overlap():
    """The worst case for us: the clusters coincide so nearly that no membership is negligible."""
    step(lambda d: 1 / np.sqrt(d))


def exchange():
    """Each library loads the other's file, and their log densities are compared."""
    X = blobs(2000, 5, 3)[0] * [1, 10, 100, 0.1, 1]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gmm"
        for form in ("full", "tied", "diag", "spherical"):
            model = GaussianMixture(3, covariance_type=form).fit(X)
            model.to_armadillo(path)
            theirs = armadillo("density", "full" if form in ("full", "tied") else "diag", path, X)
            gap = np.abs(np.array(theirs, float) - model.score_samples(X)).max()
            print(f"Armadillo loads our {form} model: log densities within {gap:.0e}")
        for form in ("full", "diag"):
            armadillo("learn", form, path, X, 3)
            theirs = np.array(armadillo("density", form, path, X), float)
            gap = np.abs(theirs - GaussianMixture.from_armadillo(path).score_samples(X)).max()
            print(f"We load its gmm_{form}: log densities within {gap:.0e}")


def whole():
    """The default fit, search included, beside scikit-learn's single start."""
    GaussianMixture(2).fit(blobs(20_000, 10, 2)[0])
    for n in (100_000, 1_000_000, 10_000_000):
        X, labels, _ = blobs(n, 10, 8)
        for kind in (GaussianMixture, Peer) if n <= 1_000_000 else (GaussianMixture,):
            model = kind(8, random_state=0)
            taken = seconds(lambda model=model, X=X: model.fit(X), 2)
            tracemalloc.start()
            model.fit(X)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            index = adjusted_rand_score(labels[:100_000], model.predict(X[:100_000]))
            print(
                f"{kind.__module__.split('.')[0]}, {n:,} rows: {taken:.2f} s, extra memory "
                f"{peak / X.nbytes:.2f} × the table, ARI {index:.3f}",
                flush=True,
            )


def rest():
    """Prediction, a k-means step and choosing k, on a million rows of 10 columns."""
    X, _, centres = blobs(1_000_000, 10, 8)
    ours, peer = GaussianMixture(8).fit(X), Peer(8, random_state=0).fit(X[:20_000])
    for method in ("predict", "predict_proba", "score_samples"):
        times = [
            seconds(lambda model=m, name=method: getattr(model, name)(X)) for m in (ours, peer)
        ]
        print(f"{method}: {1e3 * times[0]:.0f} ms, scikit-learn {1e3 * times[1]:.0f} ms")
    print(f"n_components='auto': {seconds(lambda: GaussianMixture('auto').fit(X), 1):.2f} s")
    noise = np.random.default_rng(0).random(X.shape)  # on which k-means never settles
    first = noise[: len(centres)]

    def our_steps(count):
        settings = {"means_init": first, "kmeans_steps": count, "max_iter": 0, **TEXTBOOK}
        return seconds(lambda: GaussianMixture(8, **settings).fit(noise))

    def their_steps(count):
        return seconds(lambda: KMeans(8, init=first, max_iter=count, tol=0).fit(noise))

    times = [(steps(21) - steps(1)) / 20 for steps in (our_steps, their_steps)]
    print(f"k-means step: {1e3 * times[0]:.1f} ms, scikit-learn {1e3 * times[1]:.1f} ms")


def compile_time():
    """A first default fit with an empty Numba cache, and the same in a second process."""
    script = (
        "import time, numpy; from steadfit import GaussianMixture as G; t = time.perf_counter();"
        "G(1).fit(numpy.random.rand(100, 2)); print(f'{time.perf_counter() - t:.1f} s')"
    )
    with tempfile.TemporaryDirectory() as cache:
        for label in ("Empty cache:", "Cached:"):
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            taken = subprocess.check_output([sys.executable, "-c", script], env=environment)
            print(label, taken.decode().strip())


PARTS = {part.__name__: part for part in (build, step, overlap, exchange, whole, rest)}
PARTS["compile"] = compile_time

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # A fixed number of steps is "not converged" for everyone.
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
