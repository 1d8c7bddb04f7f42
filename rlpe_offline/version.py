"""The release, apart from the package's own module so that any stage may import it."""

__version__ = "0.2.0"
