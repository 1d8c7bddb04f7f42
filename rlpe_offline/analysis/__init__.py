"""What goes beyond the values: checks, comparisons and explanations."""
