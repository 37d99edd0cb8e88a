"""The bytes of each kind of file as rows of cells."""
