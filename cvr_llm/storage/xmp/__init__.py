"""XMP sidecars: the keywords and captions that photo libraries read."""
