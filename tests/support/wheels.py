"""llama-cpp-python as a wheel, and a stand-in for its makers' index, on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from zipfile import ZipFile


def own_wheel(folder, replaced=None):
    """This environment's build, whatever pip's cache holds. `replaced` has other files' bytes."""
    package = distribution("llama-cpp-python")
    tag = package.read_text("WHEEL").partition("Tag: ")[2].split()[0]
    wheel = folder / f"llama_cpp_python-{package.version}-{tag}.whl"
    with ZipFile(wheel, "w") as archive:
        for file in package.files:
            if replaced and file.stem in replaced:
                archive.writestr(str(file), replaced[file.stem])
            elif file.parts[0].startswith("llama_cpp") and file.suffix != ".pyc":
                archive.write(file.locate(), file)
    return wheel


class WheelIndex(ThreadingHTTPServer):
    """Like theirs, a page of links for each kind of build."""

    def __init__(self, *wheels):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/whl"
        self.wheels, self.paths = {wheel.name: wheel for wheel in wheels}, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        wheel = self.server.wheels.get(self.path.rpartition("/")[2])
        links = "".join(f'<a href="/releases/{name}">{name}</a>' for name in self.server.wheels)
        body = wheel.read_bytes() if wheel else f"<!DOCTYPE html>{links}".encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/octet-stream" if wheel else "text/html")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
