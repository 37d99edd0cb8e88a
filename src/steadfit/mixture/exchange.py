"""A mixture as files for other programs: documented JSON, and Armadillo's own formats.

Armadillo stores column-major doubles behind a text header. `gmm_diag` is one cube of
(d + 1) × k × 2: the weights above the means, then a row of zeros above the variances. `gmm_full` is
a field of k + 2 matrices: the means, the weights, then each covariance.
"""

import io
import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from steadfit.core.errors import SteadfitError
from steadfit.core.files import PathLike
from steadfit.core.text import printable
from steadfit.core.types import Array
from steadfit.mixture.families.gaussians import Gaussians
from steadfit.mixture.parameters import MAX_COVARIANCE_CELLS, as_gaussians
from steadfit.mixture.settings import MAX_COMPONENTS

JSON_VERSION = 1
_FIELD, _MATRIX, _CUBE = b"ARMA_FLD_BIN", b"ARMA_MAT_BIN_", b"ARMA_CUB_BIN_"
_FLOATS = {b"FN008": "<f8", b"FN004": "<f4"}  # `fgmm_diag` and `fgmm_full` hold the second.
_LARGEST_FILE = 32 * MAX_COVARIANCE_CELLS
_LONGEST_LINE = 80


def to_json(mixture: Gaussians, columns: Sequence[str]) -> str:
    """Return the mixture as the JSON document that docs/export-mixture.md describes."""
    document = {
        "format": "steadfit-mixture",
        "version": JSON_VERSION,
        "columns": list(columns),
        "covariance_type": mixture.form.name,
        "weights": mixture.weights.tolist(),
        "means": mixture.means.tolist(),
        "covariances": mixture.form.compact(mixture.covariances).tolist(),
    }
    return json.dumps(document, indent=2) + "\n"


def to_armadillo(mixture: Gaussians) -> bytes:
    """Return the file of a `gmm_full` for the full and tied forms, or else of a `gmm_diag`."""
    if mixture.form.dense:
        # Armadillo warns of a covariance that is not symmetric to the last bit.
        covariances = (mixture.covariances + mixture.covariances.swapaxes(1, 2)) / 2
        matrices = [mixture.means.T, mixture.weights[None], *covariances]
        head = b"%s\n%d\n1\n" % (_FIELD, len(matrices))
        return head + b"".join(_block(_MATRIX, matrix) for matrix in matrices)
    slices = [
        np.c_[mixture.weights, mixture.means],
        np.c_[np.zeros(mixture.k), mixture.covariances],
    ]
    return _block(_CUBE, np.array(slices).T)


def _block(kind: bytes, values: Array) -> bytes:
    sizes = " ".join(map(str, values.shape)).encode()
    return b"%sFN008\n%s\n%s" % (kind, sizes, values.astype("<f8").tobytes(order="F"))


def is_armadillo(path: PathLike) -> bool:
    return _read(path, len(_FIELD)).startswith(b"ARMA_")


def read_armadillo(path: PathLike) -> Gaussians:
    """Return the mixture in a file that `gmm_diag` or `gmm_full` saved."""
    file = io.BytesIO(_read(path, _LARGEST_FILE))
    try:
        if file.getvalue().startswith(_FIELD):
            return _read_full(file)
        cube = _read_block(file, _CUBE)
        means, variances = cube.T
        return as_gaussians("diag", means[:, 0], means[:, 1:], variances[:, 1:])
    except (ValueError, IndexError) as error:
        cause = " " + error.message if isinstance(error, SteadfitError) else ""
        raise SteadfitError(
            f"'{printable(str(path))}' is not a whole model as Armadillo's gmm_diag or gmm_full "
            "saves it." + cause
        ) from None


def _read(path: PathLike, most: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(min(most, Path(path).stat().st_size))
    except OSError as error:
        raise SteadfitError(f"Cannot open '{printable(str(path))}': {error.strerror}.") from None


def _read_full(file: io.BytesIO) -> Gaussians:
    _, rows, columns = (file.readline(_LONGEST_LINE) for _ in range(3))
    count = min(int(rows) * int(columns), MAX_COMPONENTS + 3)
    means, weights, *covariances = (_read_block(file, _MATRIX) for _ in range(count))
    return as_gaussians("full", weights.ravel(), means.T, covariances)


def _read_block(file: io.BytesIO, kind: bytes) -> Array:
    header = file.readline(_LONGEST_LINE).strip()
    floats = _FLOATS.get(header.removeprefix(kind))
    shape = [int(size) for size in file.readline(_LONGEST_LINE).split()]
    if floats is None or not 0 < math.prod(shape) <= _LARGEST_FILE:
        raise ValueError(header)
    content = file.read(math.prod(shape) * np.dtype(floats).itemsize)
    return np.frombuffer(content, floats).reshape(shape, order="F")
