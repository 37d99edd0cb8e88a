"""A model as a scikit-learn estimator.

Importing scikit-learn takes longer than a small fit, so `Model` does without it.
"""

from typing import Any

from sklearn.base import BaseEstimator, RegressorMixin

from steadfit.core.model import Model, Regressor


class Estimator(Model, BaseEstimator):
    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return dict(super()._repr_mimebundle_(**options))
        summary = self.summary()
        return {"text/plain": summary.text(), "text/html": summary._repr_html_()}


class RegressionEstimator(Regressor, RegressorMixin, Estimator):
    pass
