"""The search graph: rank files by a text, by example images, or by the text that they contain."""
