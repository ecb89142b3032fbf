"""The transfer engine: turns URLs and local files into one validated file. It is independent of plugins.

A `spec.TransferSpec` lists sources, steps and transforms. `runner.Runner` sends it to a worker process and
returns the `TransferResult`, which `saving.save_file` links to its final name. The worker uses blocking
threads at a low priority, so a download never holds the host's event loop or its GIL.

A worker is only ever stopped by killing it. Its work directory is resumable at every moment, so a pause,
a crash and a power failure are the same case.

`runner` and `saving` run in the host. The other modules run in the worker and do not use trio.
"""
