"""Parses YAML into only strings, lists and dicts, so no code runs and a class called `no` keeps its name."""

from typing import Any

import yaml

from imgpack.errors import MisreadWarning, warn

_MERGE = "<<"
_MOST_GROWTH = 1 << 20  # characters that aliases may add


def plain_yaml(path: str, text: str) -> Any:
    """Raises yaml.YAMLError, or RecursionError for an alias that holds itself."""
    root = yaml.compose(text, yaml.BaseLoader)
    return None if root is None else _Expander(path, 2 * len(text) + _MOST_GROWTH).value(root)


class _Expander:
    def __init__(self, path: str, room: int) -> None:
        self._path = path
        self._room = room

    def value(self, node: yaml.Node) -> Any:
        self._room -= 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if self._room < 0:
            raise yaml.YAMLError("its aliases make it over a megabyte longer")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node)
        return list(map(self.value, node.value)) if isinstance(node, yaml.SequenceNode) else node.value

    def _mapping(self, node: yaml.MappingNode) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.value(key_node))
            value = self.value(value_node)
            if own.get(key, value) != value:
                where = f"{self._path}, line {key_node.start_mark.line + 1}"
                warn(f"{where}: it gives {key!r} again, and only the last counts. Remove one.", MisreadWarning)
            own[key] = value
        merged = own.pop(_MERGE, [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise yaml.YAMLError(f"{_MERGE} is followed by no mapping")
            own = other | own
        return own
