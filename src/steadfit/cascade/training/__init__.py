"""Nodes trained on folds and blended into layers, on top of a base or a trend."""
