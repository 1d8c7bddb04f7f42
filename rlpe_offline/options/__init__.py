"""Every option, declared once for the CLI, the Python keywords and --config. Imports nothing heavy."""
