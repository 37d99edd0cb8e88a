"""The one error and the one warning that Steadfit raises."""


class SteadfitError(ValueError):
    """Input that cannot be fitted. The message names the cause and the remedy.

    It is a `ValueError`. The command prints its message and exits with status 2.
    """


class CellTypeError(SteadfitError, TypeError):
    """A cell that is neither text nor a number, for which scikit-learn expects a TypeError."""


class FitWarning(UserWarning):
    """The answer may be wrong. The same text is among the model's `findings_`.

    It is a `UserWarning`, so ``warnings.simplefilter("error", FitWarning)`` stops a program at the
    first doubtful fit.
    """
