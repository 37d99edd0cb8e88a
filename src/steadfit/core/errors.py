"""The one error and the one warning that Steadfit raises."""


class SteadfitError(ValueError):
    """Input that cannot be fitted. The message names the cause and the remedy."""


class CellTypeError(SteadfitError, TypeError):
    """A cell that is neither text nor a number, for which scikit-learn expects a TypeError."""


class FitWarning(UserWarning):
    """The answer may be wrong. The same text is among the model's `findings_`."""
