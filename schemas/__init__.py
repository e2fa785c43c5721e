"""Messages, settings and the model manifest as typed records."""
