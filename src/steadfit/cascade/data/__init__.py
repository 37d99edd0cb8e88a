"""From a table to the rows, the matrix and the folds that the nodes learn from."""
