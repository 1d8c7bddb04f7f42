"""Stage 2: tables become whole, ordered episodes, and their rows become steps."""
