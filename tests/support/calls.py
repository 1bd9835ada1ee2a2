"""What the scripted model is given to repeat."""

import json

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
THOUGHT = "the fox thinks</think>\n\nthe answer"


def call(name, city="Oslo", **arguments):
    body = json.dumps({"name": name, "arguments": arguments or {"city": city}})
    return f"<tool_call>\n{body}\n</tool_call>"
