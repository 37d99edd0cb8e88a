"""The two scikit-learn estimators, and the methods that they share."""
