import io

import pytest

from steadfit.core.data.cells import kind_of, numbers, refuse_if_ambiguous
from steadfit.core.data.origin import reading_findings
from steadfit.tables import read_table


@pytest.fixture(scope="session")
def read():
    """Read a table from text."""
    return lambda text, **keywords: read_table(io.BytesIO(text.encode()), **keywords)


@pytest.fixture(scope="session")
def use_every_column():
    """Take each column of a table as a fit would."""

    def use(table):
        for _, column in table.items():
            refuse_if_ambiguous(column)
            if kind_of(column) == "number":
                numbers(column)

    return use


@pytest.fixture(scope="session")
def codes():
    """The codes of what the reader found in a table."""
    return lambda table: [finding.code for finding in reading_findings(table, table.columns)]
