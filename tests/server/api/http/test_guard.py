"""Who gets in."""

import json
import shutil

import anthropic
import openai
import pytest

from tests.support.server import bare_machine, user, warmlm

KEY = "s3cret"
BODY = json.dumps({"messages": user("hi")})
JSON = {"Content-Type": "application/json"}


def ask(server, **headers):
    return server.http.post("/v1/chat/completions", content=BODY, headers=JSON | headers)


@pytest.fixture(scope="module")
def keyed(start_scripted):
    flags = ("--allowed-origin", "http://localhost:*", "--allowed-host", "llm.example")
    with start_scripted("--api-key", KEY, "--no-preload", *flags) as server:
        yield server


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *(
            (host, 200)
            for host in ("localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:8081", "[::1]")
        ),
        *(
            (host, 403)
            for host in ("evil.example", "localhost.evil.example:1", "127.0.0.1.evil.example")
        ),
    ],
)
def test_a_foreign_host_is_refused(echo, host, status):
    assert ask(echo, Host=host).status_code == status
    assert echo.http.get("/health", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("origin", ["https://evil.example", "null", "http://127.0.0.1:1"])
def test_a_foreign_origin_is_refused_before_any_work(keyed, origin):
    headers = {"Origin": origin, "Authorization": f"Bearer {KEY}"}
    preflight = headers | {"Access-Control-Request-Method": "POST"}
    for response in (
        ask(keyed, **headers),
        keyed.http.post("/admin/models/default/load", headers=headers),
        keyed.http.options("/v1/chat/completions", headers=preflight),
    ):
        assert response.status_code == 403 and "allowed_origins" in response.text
        assert "access-control-allow-origin" not in response.headers
    assert (
        keyed.http.get("/admin/models/default", headers={"x-api-key": KEY}).json()["state"]
        == "unloaded"
    )


@pytest.mark.parametrize(
    "origin", ["vscode-webview://abc", "app://obsidian.md", "http://localhost:3000"]
)
def test_an_editors_origin_and_a_listed_one_pass_a_preflight_without_the_key(keyed, origin):
    asked = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    preflight = keyed.http.options("/v1/chat/completions", headers={"Origin": origin, **asked})
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        200,
        "authorization",
    )
    response = keyed.http.get("/v1/models", headers={"Origin": origin, "x-api-key": KEY})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "*")


def test_a_page_must_send_json_but_plain_curl_need_not_say_so(echo):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert ask(echo, **form).status_code == ask(echo, Origin=echo.url).status_code == 200
    assert ask(echo, Origin=echo.url, **form).status_code == 415
    assert echo.http.post("/v1/chat/completions", content="a=b").status_code == 400


def test_the_key_covers_every_route_but_health_and_the_page(keyed):
    paths = keyed.http.get(
        "/openapi.json", headers={"x-api-key": KEY, "Host": "llm.example"}
    ).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    routes += [
        ("get", "/openapi.json"),
        ("post", "/v2/rerank"),
        ("post", "/rerank"),
        ("get", "/nothing"),
    ]
    assert len(routes) > 20
    for method, path in routes:
        for headers in ({}, {"Authorization": f"Bearer {KEY}x"}, {"x-api-key": "é".encode()}):
            status = keyed.http.request(method, path, headers=headers).status_code
            assert status == (200 if path == "/health" else 401), path
    assert keyed.http.get("/health").json() == {"status": "ok"}
    assert [keyed.http.get(path).status_code for path in ("/", "/static/main.js")] == [200, 200]
    assert keyed.http.get("/static/..%2Fsettings.py").status_code == 404


def test_both_sdks_and_the_commands_use_the_key(keyed, home):
    options = {"model": "default", "messages": user("hi"), "max_tokens": 9}
    with pytest.raises(openai.AuthenticationError):
        keyed.create("hi")
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        keyed.anthropic.messages.create(**options)
    assert keyed.openai.with_options(api_key=KEY).chat.completions.create(**options).choices
    assert keyed.anthropic.with_options(api_key=KEY).messages.create(**options).content
    assert "Set WARMLM_API_KEY" in warmlm("ps", keyed.url, home=home).stderr
    assert "ready" in warmlm("ps", keyed.url, home=home, WARMLM_API_KEY=KEY).stdout
    assert KEY not in keyed.log


def test_binding_beyond_loopback_needs_a_key(tmp_path):
    flags = ("--host", "0.0.0.0", "--port", 0)
    result = warmlm(
        "serve", "org/name", *flags, home=tmp_path, **bare_machine(tmp_path), HF_HUB_OFFLINE=1
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "set WARMLM_API_KEY" in line


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"model": "HuggingFaceTB/SmolLM2-135M-Instruct"}, 404),
        ({"model": "/etc/hostname"}, 404),
        ({"adapter": "../adapter"}, 404),
        ({"chat_template": "{{ 1 }}"}, 400),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, 400),
    ],
)
def test_a_request_names_no_path_download_or_template(echo, body, status):
    assert echo.post(**body).status_code == status


def test_a_models_own_code_is_never_run(tiny, home, tmp_path):
    folder = shutil.copytree(tiny("qwen2").folder, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    hooks = {"model_file": "own.py", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(tiny("qwen2").config | hooks))
    result = warmlm("run", folder, "hi", "--engine", "mlx", "--max-tokens", 1, home=home)
    assert "mlx-lm cannot load" in result.stderr and not (tmp_path / "ran").exists()
