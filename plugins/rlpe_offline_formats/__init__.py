"""The built-in formats, one module each, registered by entry point like any third party's."""
