"""Credentials, roles, and the vault that encrypts stored secrets."""
