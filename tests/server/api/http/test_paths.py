import anthropic
import openai
import pytest

from tests.support.server import user


@pytest.mark.parametrize("path", ["/v1/chat/completions/", "/v1/messages/", "/api/chat/"])
def test_a_trailing_slash_changes_nothing(echo, path):
    body = {"model": "default", "messages": user("hello"), "max_tokens": 20, "stream": False}
    response = echo.http.post(path, json=body)
    assert response.status_code == 200 and '"hello"' in response.text
    assert echo.http.get("/v1/models/").json() == echo.http.get("/v1/models").json()


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("/v1/v1/chat/completions", "/v1/chat/completions"),
        ("/v1//chat/completions", "/v1/chat/completions"),
        ("/v1/chat/completions/chat/completions", "/v1/chat/completions"),
        ("/api/v1/responses", "/v1/responses"),
        ("/v1/api/chat", "/api/chat"),
        ("/api/api/generate", "/api/generate"),
        ("/v1/audio/speech", None),
        ("/v1/threads/1/messages", None),
    ],
)
def test_a_path_from_a_wrong_base_url_gets_a_hint(echo, path, meant):
    response = echo.http.post(path, json={})
    assert response.status_code == 404
    assert f"Did you mean {meant}?" in response.text if meant else "mean" not in response.text


def test_the_hint_reaches_each_sdks_user(echo):
    with pytest.raises(anthropic.NotFoundError, match=r"mean /v1/messages\?") as refusal:
        client = echo.anthropic.with_options(base_url=f"{echo.url}/v1")
        client.messages.create(model="default", max_tokens=1, messages=user("a"))
    assert refusal.value.body["error"]["type"] == "not_found_error"
    with pytest.raises(openai.NotFoundError, match=r"mean /v1/models\?"):
        echo.openai.with_options(base_url=f"{echo.url}/v1/v1").models.list()
