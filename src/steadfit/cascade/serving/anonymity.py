"""Taking what they say of single rows out of a cascade's findings and its base, for saving."""

from dataclasses import replace

from steadfit.cascade.training.offsets import Base
from steadfit.core.findings import Finding
from steadfit.core.model import Model

# These findings tell the target of the rows that they list.
_OF_THE_TARGET = ("wild_row", "rare_class")
_WITHHELD = "This is about single rows, which a saved model does not hold. Fit again to read it."


def anonymous_finding(finding: Finding) -> Finding:
    """Return the finding without its rows, if it tells their target or they have names.

    A row's number says nothing to a reader who lacks the table, but a label that is text may.
    """
    names = [row for row in finding.rows if isinstance(row, str)]
    if not names and finding.code not in _OF_THE_TARGET:
        return finding
    quotes_a_row = finding.cell or any(name in finding.message for name in names)
    message = _WITHHELD if quotes_a_row else finding.message
    return replace(finding, message=message, rows=(), cell=None)


def anonymous_base(base: Base) -> Base:
    """Return the base as its own model file holds it, as a formula's pickle would keep its rows."""
    if not isinstance(model := base.regressor, Model):
        return base
    state = model.to_state()
    state["findings"] = [anonymous_finding(finding).to_state() for finding in model.findings_]
    if "outliers" in state["fit"]:
        state["fit"]["outliers"] = [row for row in state["fit"]["outliers"] if isinstance(row, int)]
    return replace(base, regressor=model.from_state(state, model.archive_version))
