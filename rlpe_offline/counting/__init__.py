"""Stage 3: steps are grouped by (state, action, next state)."""
