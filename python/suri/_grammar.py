import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from . import _checks


@dataclass(frozen=True)
class LlamaGrammar:
    """A GBNF grammar or a JSON Schema for a reply. It is compiled, and so checked, when used."""

    _grammar: str = ""
    _json_schema: str = ""

    @classmethod
    def from_string(cls, grammar: str, verbose: bool = True) -> Self:
        return cls(_grammar=_checks.text("grammar", grammar))

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], verbose: bool = True) -> Self:
        grammar = Path(file).read_text(encoding="utf-8-sig")
        if not grammar:
            raise ValueError(f"the grammar file {file} is empty")
        return cls.from_string(grammar)

    @classmethod
    def from_json_schema(cls, json_schema: str | Mapping[str, Any], verbose: bool = True) -> Self:
        schema = json.loads(json_schema) if isinstance(json_schema, str) else json_schema
        return cls(_json_schema=_checks.json_text("json_schema", schema))
