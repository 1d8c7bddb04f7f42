"""Altair charts. Each carries its own data, title and key, so it can be saved on its own."""
