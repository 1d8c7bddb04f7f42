"""Puts typed rows into whole, ordered episodes, and turns each row into a step."""
