"""The loss that a fit's settings ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steadfit.core.data.columns import find_column
from steadfit.core.errors import SteadfitError
from steadfit.core.settings import check_choice
from steadfit.core.text import quoted
from steadfit.formula.noise.automatic import Automatic
from steadfit.formula.noise.censored import Censored
from steadfit.formula.noise.correlated import Correlated
from steadfit.formula.noise.errors_in_x import ErrorsInX
from steadfit.formula.noise.losses import SQUARED, Loss, Poisson, Relative
from steadfit.formula.noise.robust import Bisquare, Cauchy, Huber, SoftL1

LOSSES = {
    loss.name: loss
    for loss in (
        SQUARED,
        Relative(),
        Poisson(),
        Huber(),
        SoftL1(),
        Cauchy(),
        Bisquare(),
        Automatic(),
    )
}
_CORRELATION = re.compile(r"ar1(?:\((.+)\))?")
# The losses whose noise is normal, so that it can be censored or correlated.
_NORMAL = ("squared", "relative")


@dataclass(frozen=True)
class NoiseSettings:
    """The settings beyond `loss` that say what kind of noise it is. Text names a column."""

    x_sigma: Mapping[str, str | float] = field(default_factory=dict)
    correlation: str | None = None
    #: The limit that each word stands for, or None if no reading is censored.
    censored: Mapping[str, str] | None = None

    @property
    def along(self) -> str | None:
        """The column that orders correlated rows, if one is named."""
        if self.correlation is None:
            return None
        if not (match := _CORRELATION.fullmatch(str(self.correlation))):
            raise SteadfitError(
                f"`correlation=` must be 'ar1', or name the column that orders the rows, as in "
                f"'ar1(time)', not {quoted(self.correlation)}."
            )
        return match[1]

    def loss(self, name: Any, columns: Sequence[str], has_sigma: bool, absolute: bool) -> Loss:
        """For a formula of these `columns`."""
        check_choice("`loss=`", name, LOSSES)
        base, asked = LOSSES[name], list[Loss]()
        if self.censored is not None:
            asked.append(Censored(base, words=self.censored, is_known=has_sigma and absolute))
        if self.correlation is not None:
            asked.append(Correlated(base, along=self.along))
        if self.x_sigma:
            sigmas = {find_column(key, columns, "`x_sigma=`"): v for key, v in self.x_sigma.items()}
            asked.append(
                ErrorsInX(sigmas=tuple(sigmas.get(c, 0.0) for c in columns), is_known=has_sigma)
            )
        if name not in (_NORMAL[:1] if self.x_sigma else _NORMAL) and asked:
            asked.append(base)
        if len(asked) > 1:
            raise SteadfitError(
                f"{asked[0].title} cannot be combined with {asked[1].title}. Leave one of them "
                "out. Noise that differs from row to row can be given by `sigma=`."
            )
        return asked[0] if asked else base
