"""Results drawn for a terminal. Each view writes on a `Page`; only the CLI prints it."""
