"""A JSON file of a model, an adapter or another tool, checked against a type."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from warmlm.errors import SourceError
from warmlm.store.damage import check_contents

Shape = TypeVar("Shape")


def read_json(file: Path, shape: type[Shape]) -> Shape:
    """A file that is not there reads as an empty object."""
    try:
        contents = json.loads(file.read_bytes()) if file.exists() else {}
        return TypeAdapter(shape).validate_python(contents)
    except OSError as error:
        raise SourceError(f"cannot read {file}: {error.strerror}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{step}: " for step in problem["loc"])
        raise SourceError(f"{file}: {place}{problem['msg']}") from error
    except ValueError as error:
        check_contents(file)
        raise SourceError(f"{file} is not valid JSON: {error}") from error
