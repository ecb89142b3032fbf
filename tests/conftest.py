import signal

pytest_plugins = ["tests.support.shop"]

# A background shell job ignores SIGINT, and the subprocesses that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
