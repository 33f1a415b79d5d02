"""A process that compiles as a user's would. XLA reads its flags once, and the tests set theirs."""

import io
import logging
import os


class Caller:
    def call(self, function, arguments):
        """The result is what canter logged meanwhile."""
        assert "XLA_FLAGS" not in os.environ
        handler = logging.StreamHandler(log := io.StringIO())
        logging.getLogger("canter").addHandler(handler)
        try:
            function(*arguments)
        finally:
            logging.getLogger("canter").removeHandler(handler)
        return log.getvalue()

    def close(self):
        pass
