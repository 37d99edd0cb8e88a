"""The settings of a search for a formula. `discover` describes their values."""

from dataclasses import dataclass

from steadfit.core.settings import ModelSettings, declare
from steadfit.core.settings.kinds import Choice, Number

_PEAKS = {"gaussian": "Gaussian", "lorentzian": "Lorentzian", "voigt": "Voigt"}
_OTHER_PEAKS = {"pseudo_voigt": "Pseudo-Voigt", "emg": "Exponentially modified Gaussian"}


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscoverySettings(ModelSettings):
    """The settings of a search for a formula, apart from its table and columns."""

    peaks: str | None = declare(
        None,
        Choice(_PEAKS | _OTHER_PEAKS, metavar="|".join(_PEAKS)),
        "Peaks",
        "Look only for such peaks, and choose their number and the baseline.",
    )
    time_limit: float = declare(
        10, Number(positive=True, metavar="SECONDS"), "Time limit", "How long the search may take."
    )
