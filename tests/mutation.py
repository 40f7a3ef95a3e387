"""Mutation fuzzing of the parsers. test_fuzzing.py applies it to each format."""

import random
import re

from sb_espnet_ext.errors import InputError

TOKEN = re.compile(rb"[A-Za-z_<>/]+|-?[0-9][0-9.e+-]*|[ -~\t\n]")
VALUES = [
    *b"0 -1 1 2 0.5 1e-320 1e308 1e999 nan -inf 99999999999999999999 4294967296".split(),
    *rb'" "" , ; # | : ( ) [ ] { } [] {} [[]] null true'.split(),
    *rb'"\ud800" "\u0000" ~ ~x .. / %ff $x/'.split(),
    *(b"", b" ", b"\t", b"\n", b"\r", b"\0", b"\xff", b"\xff\xff\xff\x7f"),
    *(b"9" * 5000, b"a" * 200_000, b"[" * 20_000),
    *(text.encode() for text in ("\u0663", "\u00b2", "\u2028", "\x85", "\u200b", "\u0130")),
]


def find_token_spans(data):
    """Skip most of a matrix: its numbers would otherwise receive nearly all mutations."""
    if len(data) < 2000:
        return [match.span() for match in TOKEN.finditer(data)]
    words = [match.span() for match in re.finditer(rb"[A-Za-z_<>]{3,}", data)]
    spans = {match.span() for a, b in words for match in TOKEN.finditer(data, a, b + 24)}
    return sorted(spans)


def mutate(data, spans, rng):
    """Replace, duplicate, delete or truncate at one to three tokens."""
    for start, end in sorted(rng.choices(spans, k=rng.choice((1, 1, 2, 3))), reverse=True):
        other_start, other_end = rng.choice(spans)
        line_start, line_end = data.rfind(b"\n", 0, start) + 1, data.find(b"\n", end) + 1
        match rng.randrange(12):
            case 0:
                data = data[:start]
            case 1:
                data = data[:line_start] + data[line_start:line_end] * 2 + data[line_end:]
            case 2:
                data = data[:line_start] + data[line_end or len(data) :]
            case 3:
                data = data[:end] + rng.randbytes(1) + data[end + 1 :]
            case 4:
                data = data[:start] + rng.choice(VALUES) + data[start:]
            case 5 | 6 | 7:
                data = data[:start] + data[other_start:other_end] + data[end:]
            case _:
                data = data[:start] + rng.choice(VALUES) + data[end:]
    return data


def run_mutations(path, parse, seeds):
    """Return how many mutants of ``path`` were refused. Any other exception propagates."""
    data, refused_count = path.read_bytes(), 0
    spans = find_token_spans(data)
    parse()  # the original is valid
    for seed in seeds:
        path.write_bytes(mutate(data, spans, random.Random(seed)))
        try:
            parse()
        except InputError:
            refused_count += 1
    path.write_bytes(data)
    return refused_count
