"""The real `warmlm serve`, in a process of its own on a free loopback port."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from configparser import ConfigParser
from pathlib import Path

import anthropic
import httpx2
import openai
import psutil

ROOT = Path(__file__).parents[2]


def until(condition, seconds=90):
    """Wait for something that must happen. The limit is against hangs, not a measure of speed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def environment(home, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("WARMLM_")}
    # No test may reach for the real index of llama.cpp's wheels.
    inherited["WARMLM_WHEEL_INDEX"] = ""
    return inherited | {"WARMLM_HOME": str(home), **{k: str(v) for k, v in variables.items()}}


def bare_machine(folder):
    """Variables with which no model of this machine's own is found."""
    (folder / "ollama").mkdir(exist_ok=True)
    return {"HOME": folder, "HF_HUB_CACHE": folder / "hf", "OLLAMA_MODELS": folder / "ollama"}


def warmlm(*arguments, home, input="", **variables):
    command = [sys.executable, "-m", "warmlm", *map(str, arguments)]
    env = environment(home, **variables)
    return subprocess.run(
        command, env=env, input=input, capture_output=True, text=True, timeout=120
    )


def plugin(folder, engines, descriptors=None):
    """A PYTHONPATH on which engines are installed, as another package's would be."""
    info = folder / "plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    points = ConfigParser()
    points.read_dict({"warmlm.engines": engines, "warmlm.descriptors": descriptors or {}})
    with (info / "entry_points.txt").open("w") as file:
        points.write(file)
    return os.pathsep.join(map(str, [folder, ROOT]))


def scripted_plugin(folder):
    engines = {
        "scripted": "tests.support.scripted:ScriptedEngine",
        "puppet": "tests.support.puppet:PuppetEngine",
    }
    return plugin(folder, engines)


def user(text):
    return [{"role": "user", "content": text}]


class Server:
    def __init__(self, *arguments, home, command=(sys.executable, "-m", "warmlm"), **variables):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*command, "serve", *map(str, arguments)],
            env=environment(home, **{"WARMLM_PORT": 0} | variables),
            cwd=home,
            stderr=self._log,
        )

    def __enter__(self):
        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"serving on (\S+)/v1", self.log)

        self.url = until(address)[1]
        self.http = httpx2.Client(base_url=self.url, timeout=120)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0)
        self.anthropic = anthropic.Anthropic(base_url=self.url, api_key="unused", max_retries=0)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.openai.close()
        self.anthropic.close()
        self.process.terminate()
        self.process.wait(30)
        print(self.log)
        self._log.close()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def states(self):
        return self.http.get("/health").json()["models"]

    def status(self, model="default"):
        return self.http.get(f"/admin/models/{model}").json()

    def create(self, messages, model="default", **options):
        """Through the official SDK. Options that it does not know go in the body all the same."""
        messages = user(messages) if isinstance(messages, str) else messages
        stream = options.pop("stream", False)
        return self.openai.chat.completions.create(
            model=model, messages=messages, stream=stream, extra_body=options
        )

    def say(self, messages, **options):
        return self.create(messages, **options).choices[0].message.content

    def post(self, text="hello", **body):
        return self.http.post("/v1/chat/completions", json={"messages": user(text), **body})

    def abandoned(self, model):
        """A request on a connection of its own, which ends when that is closed."""
        url, body = self.http.base_url, json.dumps({"model": model, "messages": user("hi")})
        connection = socket.create_connection((url.host, url.port))
        head = f"Host: {url.host}\r\nContent-Length: {len(body)}"
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        return connection

    def events(self, path, **body):
        """The data of a stream's events."""
        lines = self.http.post(path, json={"stream": True, **body}).text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]

    def chunks(self, text, **body):
        """A stream's chunks as they are on the wire."""
        response = self.post(text, stream=True, **body)
        assert response.headers["content-type"].startswith("text/event-stream")
        *events, done, after = [e for e in response.text.split("\n\n") if not e.startswith(":")]
        assert (done, after) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]
