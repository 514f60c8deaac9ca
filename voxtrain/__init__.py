"""Train speech models."""
