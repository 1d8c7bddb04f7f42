"""Finds, fetches and unpacks what the user named, and opens it as lazy tables."""
