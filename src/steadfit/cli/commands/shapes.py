"""`steadfit shapes`."""

import json
from typing import Annotated

import typer

_ADVICE = """\
Shapes can be added together, and mixed with anything else that a formula holds. With only its
variable, a shape names its own parameters. Or give them all: names, numbers or expressions.

  steadfit formula spectrum.csv "absorbance = gaussian(nm) + gaussian(nm) + polynomial(nm, 1)"
  steadfit formula plate.csv "response = hill(dose, 0, 100, ec50, n)"\
"""


def shapes(
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False,
) -> None:
    """List the named shapes that a formula may use, such as gaussian(x) and hill(dose).

    Example: steadfit shapes
    """
    from steadfit.formula.language.shapes import SHAPES

    if as_json:
        listing = {
            name: {"parameters": shape.parameters, "formula": shape.written, "about": shape.remark}
            for name, shape in SHAPES.items()
        }
        print(json.dumps({"shapes": listing, "findings": []}, indent=2))
        return
    for name, shape in SHAPES.items():
        print(f"{name}(x, {', '.join(shape.parameters)}) = {shape.written}\n  {shape.remark}\n")
    print(_ADVICE)
