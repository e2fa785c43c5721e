"""Makes models from histories, without labels."""
