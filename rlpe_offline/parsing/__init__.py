"""Picks the columns that play a role, and turns their cells into typed rows."""
