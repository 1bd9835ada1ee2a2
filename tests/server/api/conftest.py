import json

import jsonschema
import pytest


def _with_nulls(node):
    """The description is OpenAPI 3.1, but still has 3.0's `nullable` in places."""
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


@pytest.fixture(scope="session")
def conforms(corpus):
    """Checks a value against one of the schemas of OpenAI's API description."""
    description = json.loads((corpus / "openai-openapi.json").read_bytes(), object_hook=_with_nulls)

    def check(value, name):
        schema = {"$ref": f"#/components/schemas/{name}", "components": description["components"]}
        errors = jsonschema.Draft202012Validator(schema).iter_errors(value)
        error = jsonschema.exceptions.best_match(errors)
        assert error is None, f"{name} {error.json_path}: {error.message}"

    return check
