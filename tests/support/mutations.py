"""Input that is nearly right. WARMLM_FUZZ multiplies the number of tries."""

import copy
import os
import re

EFFORT = int(os.environ.get("WARMLM_FUZZ", 1))
SCHEMA = {
    "type": "object",
    "$defs": {"n": {"type": "integer", "minimum": 1, "multipleOf": 2}},
    "properties": {
        "a": {"type": "string", "pattern": "^a+$", "maxLength": 3},
        "b": {"anyOf": [{"$ref": "#/$defs/n"}, {"enum": [1, "x"]}], "description": "d"},
        "c": {"type": "array", "items": {"const": None}, "minItems": 1},
    },
    "required": ["a"],
}
ODD = [
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        2,
        100,
        -100,
        383,
        384,
        2**31,
        2**64,
        -(2**70),
        1e-30,
        0.5,
        1e308,
    ),
    *(
        "",
        " ",
        "a",
        "\0",
        "\ud83e",
        "🦔",
        "<|im_end|>",
        "</think>",
        "{{ 1 }}",
        "#",
        "(",
        "[^\\s\\S]",
        "a{99999}",
    ),
    *("object", "string", "null", "system", "assistant", "tool", "none", "auto", "function"),
    *([], [[]], [None], [""], [{}], {}, {"": {}}, {"$ref": "#"}, {"type": []}, {"not": {}}, SCHEMA),
]
JUNK = [*"\"'`\\/{}[]()<>|$.,:=-+*?#%~ \n\t\r\0", "🦔", "٣", "²", "9" * 30, "1e999", "a" * 300]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutated(body, random):
    body = copy.deepcopy(body)
    for _ in range(random.choice([1, 1, 2, 3])):
        parent, key = random.choice(list(places(body)))
        if random.random() < 0.15 and len(body) > 1:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(random.choice(ODD))
    return body


def mangled(text, random):
    """With a few words lost, doubled, swapped for others of its own, or replaced by junk."""
    words = re.findall(r"\w+|\W", text)
    for _ in range(random.choice([1, 1, 2, 4])):
        start, other = random.randrange(len(words) + 1), random.randrange(len(words) + 1)
        own = words[other : other + random.choice([1, 1, 3, 12])]
        new = random.choice([[], own, own, [random.choice(JUNK)]])
        words[start : start + random.choice([0, 1, 1, 3])] = new
    return "".join(words)
