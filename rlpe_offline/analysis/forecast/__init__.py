"""Where today's open episodes will be, and what they will earn. See docs/forecast.md."""
