"""A run's folder and identity, and the journey from files to a model."""
