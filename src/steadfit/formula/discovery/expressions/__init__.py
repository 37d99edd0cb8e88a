"""The steps of symbolic regression: fitting, extending, mutating and pruning forms (formulas)."""
