"""Language and vision models that run on this machine."""
