"""The soak test.

`runner` starts a real host, `pages` that execute calls and `clients` that submit them. Both record their
observations in the `call_log`, and `metrics` samples the host's resource use. `invariants` checks the
results.
"""
