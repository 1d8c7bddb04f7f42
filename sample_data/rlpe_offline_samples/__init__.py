"""Small logs of our own making."""
