"""`steadfit show`."""

from steadfit.cli.options import ModelArgument, Showing


def show(saved: ModelArgument, *, output: Showing) -> None:
    """Print a saved model's summary and findings.

    Example: steadfit show houses.steadfit
    """
    from steadfit.cli.results import check_outputs, present
    from steadfit.loading import load

    check_outputs(output, [saved])
    model = load(saved)
    present(model, model.summary(), None, output)
