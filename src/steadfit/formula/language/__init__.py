"""The formula language: parsing text into an expression graph, and analysing that graph."""
