"""What to say of a pickle that the first release made, which holds that release's inner classes.

Pickle imports those classes before any of Steadfit's code sees the model, so the only place to
explain the failure is the import of a module that is gone.
"""

import sys
from typing import Any

ADVICE = (
    "A pickle made by the first release of Steadfit cannot be opened by this one. Open it with "
    "that release and call the model's save method. steadfit.load opens the file that it writes."
)
_MODELS = ("steadfit.formula.", "steadfit.cascade.", "steadfit.mixture.")


class _GoneModules:
    """The last of Python's finders, so it is asked only for a module that does not exist."""

    def find_spec(self, name: str, *where: Any) -> None:
        if name.startswith(_MODELS):
            raise ModuleNotFoundError(f"No module named {name!r}. {ADVICE}", name=name)


sys.meta_path.append(_GoneModules())
