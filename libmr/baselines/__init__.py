"""The field's standard methods."""
