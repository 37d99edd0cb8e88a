"""Any table as named columns, typed cells and chunks of numbers."""
