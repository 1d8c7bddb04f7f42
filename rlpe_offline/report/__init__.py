"""Results for people to read: in a terminal, and as a web page."""
