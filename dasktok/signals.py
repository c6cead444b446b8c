"""The signals with which a user, or a closing terminal, stops a run."""

import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
