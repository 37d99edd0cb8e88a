"""Taking what they say of single rows out of a cascade's findings and its base, for saving."""

from collections.abc import Collection
from dataclasses import replace

from steadfit.cascade.training.offsets import Base
from steadfit.core.findings import Finding
from steadfit.core.model import Model
from steadfit.core.text import listed

# The messages of these findings quote cells of their columns.
_QUOTING_CELLS = ("similar_labels", "codes_as_category", "labels_merged", "date_numbers")


def anonymous_finding(finding: Finding, inputs: Collection[str]) -> Finding:
    """Return the finding without its rows' labels, as even a number may be a person's ID.

    A message is withheld if it names a row, or quotes a target or a cell of one of the `inputs`.
    """
    names = (row if isinstance(row, str) else f"row {row}" for row in finding.rows)
    if (
        finding.code == "wild_row"
        or (finding.code in _QUOTING_CELLS and any(name in inputs for name in finding.columns))
        or any(name in finding.message for name in names)
    ):
        about = f" about {listed(finding.columns)}" if finding.columns else ""
        message = f"A finding{about} quoted the table, so it was not saved. Fit again to read it."
        finding = replace(finding, message=message)
    return replace(finding, rows=(), cell=None)


def anonymous_base(base: Base) -> Base:
    """Return the base as its own model file holds it, as a formula's pickle would keep its rows."""
    if not isinstance(model := base.regressor, Model):
        return base
    state = model.to_state()
    state["findings"] = [anonymous_finding(own, base.columns).to_state() for own in model.findings_]
    if "outliers" in state["fit"]:
        state["fit"]["outliers"] = []
    return replace(base, regressor=model.from_state(state, model.archive_version))
