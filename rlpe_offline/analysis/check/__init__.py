"""The checks of whether a model should be believed, one to a file. `verdict` runs them all."""
