"""A command's job, which opens its inputs only after checking that no output overwrites them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import steadfit
from steadfit.core.files import PathLike
from steadfit.core.settings import Setting
from steadfit.core.settings.fields import SettingTexts
from steadfit.tables.options import ReadOptions
from steadfit.workflow.files import refuse_overwriting
from steadfit.workflow.settings import Outputs, Reading

if TYPE_CHECKING:
    from steadfit.workflow.read import Data


@dataclass(frozen=True)
class Job:
    """The settings that a command offers, and the texts that the user typed for them."""

    declared: Mapping[str, Setting]
    texts: SettingTexts

    @contextmanager
    def read(
        self, sources: Sequence[str], other_inputs: Sequence[PathLike] = ()
    ) -> Iterator["Data"]:
        """Read the job's table, once its outputs are known to be safe to write."""
        self._guard([*sources, *other_inputs])
        from steadfit.workflow.read import read_data  # The help should not wait for pandas.

        with read_data(sources, ReadOptions.parse(self.texts), Reading.parse(self.texts)) as data:
            yield data

    def load(self, path: PathLike, other_inputs: Sequence[PathLike] = ()) -> Any:
        """Open a saved model, once the job's outputs are known to be safe to write."""
        self._guard([path, *other_inputs])
        return steadfit.load(path)

    def _guard(self, inputs: Sequence[PathLike]) -> None:
        ending = f".{self.texts.get('plot_format', Outputs.plot_format)}"
        refuse_overwriting(inputs, self.declared, self.texts, ending)
