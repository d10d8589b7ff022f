"""From a page to words with boxes (text layer or OCR), and from words to lines and tables."""
