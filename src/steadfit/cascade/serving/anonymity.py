"""Taking what it says of single rows out of a cascade's base, for saving."""

from dataclasses import replace

from steadfit.cascade.training.offsets import Base
from steadfit.core.data.disclosure import anonymous_finding
from steadfit.core.model import Model


def anonymous_base(base: Base) -> Base:
    """Return the base as its own model file holds it, as a formula's pickle would keep its rows."""
    if not isinstance(model := base.regressor, Model):
        return base
    state = model.to_state()
    state["findings"] = [anonymous_finding(own, base.columns).to_state() for own in model.findings_]
    if "outliers" in state["fit"]:
        state["fit"]["outliers"] = []
    return replace(base, regressor=model.from_state(state, model.archive_version))
