"""The catalogue of the resources that plugins publish, and the store of the bytes that they capture."""
