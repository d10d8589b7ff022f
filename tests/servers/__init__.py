"""A package, so that the package-scoped `browser` fixture stops its event loop after it."""
