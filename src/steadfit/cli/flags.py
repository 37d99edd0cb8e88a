"""A message's settings, spelt as the command's flags.

Below the command, a message names a setting as Python does, between backticks: `start=`,
`loss='poisson'`. Only this module knows what the shell calls it.
"""

import re
import shlex
from dataclasses import replace

from steadfit.core.findings import Finding

# Any other setting has a flag of its own name: `max_steps=` is --max-steps.
_FLAGS = {
    "DataFrame.drop": "--drop",
    "DataFrame.filter": "--columns",
    "DataFrame.query": "--where",
    "Mixture": "--family auto",
    "report.write_page": "--report",
    "absolute_sigma=False": "--relative-sigma",
    "header=False": "--no-header",
    "search=False": "--no-search",
    "base=": "--formula",
    "covariance_type=": "--covariance",
    "cv=": "--folds",
    "derived=": "--derive",
    "families=": "--family",
    "format=": "--plot-format",
    "init_params=": "--init",
    "max_clusters=": "--max-k",
    "max_components=": "--max-k",
    "means_init=": "--centres",
    "min_cluster_size=": "--min-size",
    "n_clusters=": "-k",
    "n_components=": "-k",
    "n_init=": "--starts",
    "n_jobs=": "--jobs",
    "n_nodes=": "--nodes",
    "n_samples=": "--draw",
    "random_state=": "--seed",
    "sample_weight=": "--weights",
    "y=": "--target",
}
_QUOTES = "[]'\""
_NAMED = re.compile(r"`(Mixture|(?:DataFrame|report)\.\w+|[a-z_]+=[^`\n]*)`")


def in_flags(message: str) -> str:
    """The message as a user of the command reads it."""
    return _NAMED.sub(lambda match: _flag(match[1]), message)


def finding_in_flags(finding: Finding) -> Finding:
    return replace(finding, message=in_flags(finding.message))


def _flag(setting: str) -> str:
    if setting in _FLAGS:
        return _FLAGS[setting]
    name, _, value = setting.partition("=")
    # A dict of one entry, as in censored={'BLQ': '<0.05'}, is a pair to the shell.
    value = re.sub(r"^\{'(.*)': '(.*)'\}$", r"\1=\2", value)
    flag = _FLAGS.get(f"{name}=", "--" + name.replace("_", "-"))
    return f"{flag} {shlex.quote(value.strip(_QUOTES))}" if value else flag
