"""Runs a page plugin's synchronous hooks in QuickJS.

QuickJS cannot be interrupted, so hooks run in `worker` processes, and a worker is killed if its hook times
out or is cancelled. `process` is the client of one worker, `runner` enforces each plugin's limits, and `api`
handles the requests that a running hook sends to the host.
"""
