"""The types that describe plugins: manifests, packages, and the catalogue of operations."""
