"""From the text of a formula to a graph, and what can be read from that graph."""
