"""The part of a summary that compares the levels of treatments."""

from typing import Any

from steadfit.core.summary import Facts, Section
from steadfit.core.text import listed, number
from steadfit.formula.result import FormulaFit

_SIGNIFICANCE = 0.05


def describe_treatments(fit: FormulaFit) -> tuple[str, dict[str, Any], list[Section]]:
    """Return the sentences on which parameters differ by level, the tests as data, and a table."""
    treatments, tests = fit.spec.equation.treatments, fit.level_tests
    if not treatments:
        return "", {}, []
    data = {
        "treatments": {one.column: list(one.levels) for one in treatments},
        "level_tests": {name: test._asdict() for name, test in tests.items()},
    }
    answer, sections = "", list[Section]()
    for one in treatments:
        own = {name: tests[name] for name in one.parameters if name in tests}
        for verdict, differs in [("differ", True), ("do not clearly differ", False)]:
            if names := [
                f"{name} (p = {number(test.p, 2)})"
                for name, test in own.items()
                if (test.p < _SIGNIFICANCE) == differs
            ]:
                answer += f" The levels of {one.column} {verdict} in {listed(names, quote=False)}."
        if own:
            title = f"Tests of one value for all levels of {one.column}"
            sections.append(Facts(title, {name: test.text() for name, test in own.items()}))
    return answer, data, sections
