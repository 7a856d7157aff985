"""The library's tables of settings, as keywords."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _checks, _native

# Where llama-cpp-python has a name of its own. Any other keyword is the setting's name.
_KEYWORDS = {
    "tail_free": "tfs_z",
    "mirostat": "mirostat_mode",
    "threads": "n_threads",
    "context": "n_ctx",
    "gpu_layers": "n_gpu_layers",
    "batch_tokens": "n_batch",
    "mmap": "use_mmap",
    "mlock": "use_mlock",
    "cache_type_k": "type_k",
    "cache_type_v": "type_v",
    "rope_scaling": "rope_scaling_type",
    "yarn_original_context": "yarn_orig_ctx",
}


class Setting(NamedTuple):
    name: str
    kind: str
    least: float
    most: float
    help: str
    # The sampler that must run for it to have an effect.
    step: _native.SamplerStep | None

    def read(self, keyword: str, value: Any) -> object:
        if self.kind == "bool":
            return bool(value)
        if self.kind == "int":
            largest = _checks.LARGEST_INT
            least, most = max(self.least, -largest), min(self.most, largest)
            return _checks.integer(keyword, value, int(least), int(most))
        read = {"float": _checks.number, "size": _size, "str": _checks.text}[self.kind]
        return read(keyword, value)


def _size(keyword: str, value: Any) -> int:
    if not isinstance(value, str):
        return _size(keyword, str(_checks.integer(keyword, value, 0, 2**62)))
    if (size := _native.parse_size(_checks.text(keyword, value))) is None:
        raise ValueError(f"{keyword} should be a size with a unit, such as '8G', not {value!r}")
    return size


def _by_keyword(rows: "list[_native.SettingRow]") -> dict[str, Setting]:
    return {_KEYWORDS.get(row[0], row[0]): Setting(*row) for row in rows}


SAMPLING = _by_keyword(_native.SamplingOptions.settings)
LOADING = _by_keyword(_native.LoadOptions.settings)


def document_sampling(method: Callable[..., object]) -> None:
    """Lists in its docstring the keywords that a method takes as `**sampling`."""
    named = inspect.signature(method).parameters
    lines = [f"{key}: {each.help}" for key, each in SAMPLING.items() if key not in named]
    method.__doc__ = "\n    ".join([f"{inspect.getdoc(method)}\n\nMore sampling keywords:", *lines])
