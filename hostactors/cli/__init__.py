"""The command-line interface.

`app` is the only parser. Most commands are async and run inside the host (`remote_runner`), which saves the
start-up time of typer. They access the user's terminal through a `RemoteTerminal`. Commands decorated with
`run_without_host` run in the user's process (`local_runner`).
"""
