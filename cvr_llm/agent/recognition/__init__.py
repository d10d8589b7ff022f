"""The state and nodes of the recognition graph. Its context is `ClassificationSettings`."""
