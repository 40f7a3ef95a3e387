"""Parse a Kaldi nnet3 file, binary or text, into its nodes and its components' fields."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sb_espnet_ext.convert.limits import check_file_size
from sb_espnet_ext.errors import InputError

MAX_GRAPH_BYTES = 2**20
MAX_COMPONENTS = 5000
MAX_ROWS = 1_000_000
MAX_FIELDS = 100  # of a component
MAX_FIELD_VALUES = 100

Array = NDArray[np.float64]

# The binary format stores a scalar's size but not its type. Other scalars are read as floats.
INTEGER_FIELDS = ("Dim", "NumComponents")
# The dtype and the number of axes, by the array's header.
BINARY_ARRAYS = {b"FV ": ("<f4", 1), b"FM ": ("<f4", 2), b"DV ": ("<f8", 1), b"DM ": ("<f8", 2)}
BOOLEANS = (b"T", b"F")
TOKEN = re.compile(rb"\s*(\S+)\s")


class Component(NamedTuple):
    name: str
    type: str
    fields: dict[str, Array]

    def get_array(self, field: str, ndim: int) -> Array:
        array = self.fields.get(field)
        if array is None or array.ndim != ndim or not np.isfinite(array).all():
            expected = ("scalar", "vector", "matrix")[ndim]
            raise InputError(f"the component {self.name} has no finite {expected} <{field}>")
        return array

    def get_scalar(self, field: str, default: float | None = None) -> float:
        if default is not None and field not in self.fields:
            return default
        return float(self.get_array(field, 0))


class Node(NamedTuple):
    type: str  # such as "component-node"
    attributes: dict[str, str]


class Nnet3(NamedTuple):
    """The nodes and the components of a network, each by its name."""

    nodes: dict[str, Node]
    components: dict[str, Component]


def _check_count(description: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"it has over {limit} {description}")


class _Reader:
    """Reads the components. Truncated data raises ``EOFError``, invalid data ``ValueError``."""

    def __init__(self, data: bytes, position: int) -> None:
        self.data, self.position = data, position
        self.is_binary = data.startswith(b"\0B")

    def read_token(self) -> str:
        match = TOKEN.match(self.data, self.position)
        if not match:
            raise EOFError
        self.position = match.end()
        return match[1][:200].decode(errors="replace")

    def expect_token(self, expected: str) -> None:
        found = self.read_token()
        if found != expected:
            raise ValueError(f"expected {expected}, found {found!r}")

    def read_fields(self, closing_tag: str) -> dict[str, Array]:
        fields = {}
        for index, token in enumerate(iter(self.read_token, closing_tag)):
            _check_count("fields", index, MAX_FIELDS)
            field = token.strip("<>")
            fields[field] = self.read_value(field)
        return fields

    def skip_fields(self, closing_tag: str) -> None:
        self.position = self._find_next(f"{closing_tag} ".encode())
        self.read_token()

    def read_value(self, field: str) -> Array:
        """Read up to the next tag, and return the first value. A boolean is an empty array."""
        if not self.is_binary:
            return self._read_text_value()
        values = []
        while self._peek_bytes(1) != b"<":
            values.append(self._read_binary_value(field))
            _check_count(f"values of <{field}>", len(values), MAX_FIELD_VALUES)
        return values[0] if values else np.empty(0)

    def _find_next(self, pattern: bytes) -> int:
        position = self.data.find(pattern, self.position)
        if position < 0:
            raise EOFError
        return position

    def _read_text_value(self) -> Array:
        text = self._read_bytes(self._find_next(b"<") - self.position).strip()
        if not text.startswith(b"["):
            tokens = text.split(maxsplit=1)
            if not tokens or tokens[0] in BOOLEANS:
                return np.empty(0)
            return np.array(float(tokens[0]))
        _check_count("rows", text.count(b"\n") + text.count(b"\r"), MAX_ROWS)
        rows = [np.array(row.split(), dtype=float) for row in text.strip(b"[]").splitlines()]
        if len(rows) > 1:  # Kaldi starts a matrix's first row on a new line
            return np.stack([row for row in rows if len(row)])
        return rows[0] if rows else np.empty(0)

    def _peek_bytes(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.position:
            raise EOFError
        return self.data[self.position : self.position + count]

    def _read_bytes(self, count: int) -> bytes:
        content = self._peek_bytes(count)
        self.position += count
        return content

    def _read_numbers(self, dtype: str, count: int) -> Array:
        content = self._read_bytes(count * np.dtype(dtype).itemsize)
        with np.errstate(invalid="ignore"):  # get_array rejects a signaling NaN
            return np.frombuffer(content, dtype).astype(float)

    def _read_size(self) -> int:
        if self._read_bytes(1) != b"\4":
            raise ValueError("expected a 32-bit size")
        return int.from_bytes(self._read_bytes(4), "little")

    def _read_binary_value(self, field: str) -> Array:
        if field == "TimeOffsets":
            return self._read_numbers("<i4", self._read_size())
        if self._peek_bytes(3) in BINARY_ARRAYS:
            dtype, ndim = BINARY_ARRAYS[self._read_bytes(3)]
            shape = [self._read_size() for _ in range(ndim)]
            return self._read_numbers(dtype, math.prod(shape)).reshape(shape)
        prefix = self._read_bytes(1)
        if prefix in BOOLEANS:
            return np.empty(0)
        byte_count = prefix[0]
        if byte_count not in (4, 8):
            raise ValueError(f"expected a value of <{field}>, found {prefix!r}")
        type_code = "i" if field in INTEGER_FIELDS else "f"
        return self._read_numbers(f"<{type_code}{byte_count}", 1).reshape(())


def _parse_nodes(graph: bytes) -> dict[str, Node]:
    """Parse lines of ``type key=value ...``, whose values may contain spaces."""
    nodes = {}
    for line in graph.decode(errors="replace").strip().splitlines():
        node_type, *pairs = re.split(r"\s([\w-]{1,40})=", line)
        attributes = dict(zip(pairs[::2], map(str.strip, pairs[1::2]), strict=True))
        nodes[attributes.get("name", "")] = Node(node_type.strip(), attributes)
    return nodes


def read_nnet3(path: Path, supported_types: frozenset[str]) -> Nnet3:
    """Read a ``final.mdl`` or a raw network. Only components of ``supported_types`` get fields."""
    check_file_size(path)
    data = path.read_bytes()
    graph_start = data.find(b"<Nnet3>")
    if graph_start < 0:
        cause = "is not a Kaldi model"
        if b"<TransitionModel>" in data[:64]:
            cause = "is truncated, or contains a GMM or nnet2 model"
        raise InputError(f"{cause}: it has no <Nnet3>")
    components = {}
    location = "the list of nodes"
    try:
        graph_end = data.find(b"<NumComponents>", graph_start)
        if graph_end < 0:
            raise EOFError
        reader = _Reader(data, graph_end)
        reader.expect_token("<NumComponents>")
        _check_count("bytes of nodes", graph_end - graph_start, MAX_GRAPH_BYTES)
        component_count = int(reader.read_value("NumComponents").item())
        _check_count("components", component_count, MAX_COMPONENTS)
        for _ in range(component_count):
            reader.expect_token("<ComponentName>")
            name = reader.read_token()
            location = f"the component {name}"
            component_type, fields = reader.read_token().strip("<>"), {}
            if component_type in supported_types:
                fields = reader.read_fields(f"</{component_type}>")
            else:
                reader.skip_fields(f"</{component_type}>")
            components[name] = Component(name, component_type, fields)
        if not data[reader.position : reader.position + 64].lstrip().startswith(b"</Nnet3>"):
            raise EOFError
    except EOFError:
        raise InputError(f"is truncated in or after {location}") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"is corrupt in or after {location}: {error}") from None
    return Nnet3(_parse_nodes(data[graph_start + len(b"<Nnet3>") : graph_end]), components)
