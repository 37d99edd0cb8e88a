"""The settings that each kind of fit takes, gathered from the models that declare them."""

from dataclasses import dataclass

from steadfit.cascade.settings import CascadeChoice, CascadeSettings
from steadfit.core.errors import SteadfitError
from steadfit.core.messages import setting
from steadfit.core.settings import FitColumns, ModelSettings, Settings, declare
from steadfit.core.settings.kinds import Count, Switch, Texts
from steadfit.formula.discovery.settings import DiscoverySettings
from steadfit.formula.settings import FormulaSettings
from steadfit.mixture.settings import GaussianSettings, MixtureSettings
from steadfit.workflow.files import InputFile


@dataclass(frozen=True, kw_only=True)
class Candidates(Settings):
    """The formulas that `compare` tries."""

    formulas: list[str] | None = declare(
        None, Texts(), "Formulas", "A formula to try, or a text file of one.", flag="--formula"
    )


@dataclass(frozen=True, kw_only=True)
class WarmStart(Settings):
    """The saved mixture that a fit continues from."""

    warm_start: str | None = declare(
        None,
        InputFile(metavar="MODEL"),
        "Continue from",
        "A saved model or an Armadillo file. Gaussians continue from it, or with --max-iter 0 "
        "just apply it. Any other mixture is fitted anew, and keeps its numbering.",
        flag="--from",
        in_app=False,
    )


@dataclass(frozen=True, kw_only=True)
class Applying(Settings):
    """What to ask of a saved model, besides its predictions."""

    inverse: bool = declare(
        False, Switch(), "Direction", "Read a formula backwards: find x for each measured y."
    )
    explain: bool = declare(
        False, Switch(), "Explain", "Name the main reasons for a cascade's predictions."
    )


@dataclass(frozen=True, kw_only=True)
class Forecasting(Settings):
    """How far a cascade forecasts, and from what."""

    horizon: int | None = declare(
        None,
        Count(metavar="STEPS"),
        "Steps to forecast",
        "Forecast so many steps, such as months, after the last time. --out then gets them.",
        section="Forecast",
        example="12",
    )
    future: str | None = declare(
        None,
        InputFile(metavar="TABLE"),
        "Future values",
        "The later values of columns such as a price, if the table's own rows do not give them.",
        section="Forecast",
        in_app=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.future and not self.horizon:
            raise SteadfitError(setting("future") + " needs " + setting("horizon") + ".")


FORMULA = FitColumns.declared() | FormulaSettings.declared()
DISCOVERY = FitColumns.only("y") | DiscoverySettings.declared()
CASCADE = FitColumns.declared() | CascadeChoice.declared() | CascadeSettings.declared()
COMPARISON = {
    **FitColumns.only("y"),
    **Candidates.declared(),
    **CascadeChoice.only("classify"),
    **CascadeSettings.only("effort", "categorical", "group", "time", "cv", "sample"),
    **ModelSettings.declared(),
}
MIXTURE = MixtureSettings.declared() | FitColumns.only("sample_weight") | WarmStart.declared()
#: A flag that `Mixture` and `GaussianMixture` share is listed once, under the name in `Mixture`.
CLUSTER = MIXTURE | {
    name: gaussian
    for name, gaussian in GaussianSettings.declared().items()
    if not any(gaussian.flags[0] in other.flags for other in MIXTURE.values())
}
