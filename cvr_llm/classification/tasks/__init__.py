"""One task class per classification mode. `factory.create_task` selects it from the settings."""
