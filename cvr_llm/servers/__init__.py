"""HTTP servers and HTML pages: the review page, offline reports, and request middleware."""
