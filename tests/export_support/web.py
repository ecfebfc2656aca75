"""Web servers on the loopback interface."""

import contextlib
import functools
import http.server
import threading


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        if "tf-hub-format=compressed" in query:
            self.path = f"{path}.tar.gz"
        super().do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def listening(handler):
    """Yields the address of a server."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def hosting(folder):
    """A server on which `NAME.tar.gz` is the Hub model `NAME`."""
    return listening(functools.partial(_Handler, directory=str(folder)))
