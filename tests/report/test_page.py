"""The order of a page's parts."""

from steadfit import GaussianMixture, report
from steadfit.core.summary import Facts, Grid, Summary


def test_the_answer_opens_the_page_and_the_workings_close_it():
    model = GaussianMixture.from_parameters([1], [[0]], [[[1]]])
    sections = [
        Facts("Solver", {"steps": 3}, workings=True),
        Grid("Long", ["n"], [[n] for n in range(20)]),
        Facts("Layers", {"kept": 2}),
        Facts("Repeated", {"score": 1}, plotted=True),
    ]
    page = report.page(model, summary=Summary("Title", [], model.summary(), sections, "It is <2."))
    parts = ["It is &lt;2.", 'id="findings"', ">Layers<", 'id="plots"', ">Long<", ">Solver<"]
    assert page.startswith("<!DOCTYPE html>")
    assert sorted(parts, key=page.index) == parts
    assert "Repeated" not in page
