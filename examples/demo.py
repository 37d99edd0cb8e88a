"""Fit each of the three models, as the command line would, and leave reports to look at."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from sklearn.datasets import load_diabetes, load_iris

from steadfit.cli.app import run

EXAMPLES = Path(__file__).resolve().parent
FOLDER = EXAMPLES.parent / "demo-output"

STEPS = {
    "A formula with no starting values, on simulated enzyme rates": (
        'formula assay.csv "rate = Vm*conc/(K+conc)" --report assay.html'
    ),
    "A formula on real data: how an iris petal's width grows with its length": (
        'formula iris.csv "petal_width = a*petal_length^b"'
    ),
    "A cascade on real data: the progression of diabetes in 442 patients": (
        "cascade diabetes.csv --target target --save diabetes.steadfit --report diabetes.html"
    ),
    "The saved cascade, applied to a table": (
        "predict diabetes.steadfit diabetes.csv --out predicted.csv"
    ),
    "Clusters in real data: 150 irises": "cluster iris.csv -k 3 --report iris.html",
}


def write_tables():
    shutil.copy(EXAMPLES / "assay.csv", FOLDER)
    load_diabetes(as_frame=True, scaled=False).frame.to_csv(FOLDER / "diabetes.csv", index=False)
    iris = load_iris(as_frame=True).data
    iris.columns = [name.removesuffix(" (cm)").replace(" ", "_") for name in iris.columns]
    iris.to_csv(FOLDER / "iris.csv", index=False)


def main():
    FOLDER.mkdir(exist_ok=True)
    write_tables()
    os.chdir(FOLDER)
    print("The first run compiles the fitting kernels, which later runs reuse.")
    for title, command in STEPS.items():
        print(f"\n\n=== {title}\n$ steadfit {command}\n", flush=True)
        if status := run(shlex.split(command)):
            sys.exit(status)
    print(f"\nOpen the .html reports in {FOLDER}")


if __name__ == "__main__":
    main()
