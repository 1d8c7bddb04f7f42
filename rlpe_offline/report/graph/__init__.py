"""The transition graph: which states and moves to show, where to put them, and their DOT."""
