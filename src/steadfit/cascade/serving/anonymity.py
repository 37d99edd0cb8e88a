"""Taking what they say of single rows out of a cascade's findings and its base, for saving."""

from collections.abc import Collection
from dataclasses import replace

from steadfit.cascade.training.offsets import Base
from steadfit.core.findings import Finding
from steadfit.core.model import Model

_QUOTING_LABELS = ("similar_labels", "codes_as_category", "labels_merged")
_WITHHELD = (
    "This is about single rows or labels, which a saved model does not hold. Fit again to read it."
)


def anonymous_finding(finding: Finding, sealed: Collection[str] = ()) -> Finding:
    """Return the finding without its rows' labels, as even a number may be a person's ID.

    `sealed` names the columns whose labels are not stored.
    """
    names = (row if isinstance(row, str) else f"row {row}" for row in finding.rows)
    quotes_a_row = (
        finding.code == "wild_row"
        or (finding.code in _QUOTING_LABELS and any(name in sealed for name in finding.columns))
        or any(name in finding.message for name in names)
    )
    message = _WITHHELD if quotes_a_row else finding.message
    return replace(finding, message=message, rows=(), cell=None)


def anonymous_base(base: Base) -> Base:
    """Return the base as its own model file holds it, as a formula's pickle would keep its rows."""
    if not isinstance(model := base.regressor, Model):
        return base
    state = model.to_state()
    state["findings"] = [anonymous_finding(finding).to_state() for finding in model.findings_]
    if "outliers" in state["fit"]:
        state["fit"]["outliers"] = []
    return replace(base, regressor=model.from_state(state, model.archive_version))
