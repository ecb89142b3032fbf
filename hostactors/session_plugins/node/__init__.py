"""The runtime for third-party plugins: one Node process for each plugin and Bot."""
