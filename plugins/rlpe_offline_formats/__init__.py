"""The built-in formats, a module or a package each, registered by entry point like any third party's."""
