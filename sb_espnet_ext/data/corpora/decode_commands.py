"""Recognize the commands of a ``wav.scp`` that only decode a file, so that none has to run."""

import re

_FILE = r"""(?P<quote>["']?)(?P<file>(?<=["'])[^"'$`\\]+|(?!-)[^\s"'$`\\|&;<>()*?]+)(?P=quote)"""
_SOX_OPTION = r"(?:-t \w+|-[rb] ?\d+k?|-c ?1|-e signed(?:-integer)?|-s)"
_FFMPEG_OPTION = (
    r"(?:-(?:v|loglevel|ar|ab|threads) \w+|-ac 1|-f wav|-acodec pcm_s16le|-nostdin|-hide_banner)"
)
DECODE_COMMANDS = [
    re.compile(rf"(?:[\w./+-]*/)?{pattern}")
    for pattern in (
        rf"cat {_FILE}",
        rf"flac(?: -[cds]+| --(?:decode|stdout|silent))+ {_FILE}",
        rf"sph2pipe(?: -f (?:wav|rif)| -p| -c (?P<side>[12]))* {_FILE}",
        rf"sox(?: -t \w+)? {_FILE}(?: {_SOX_OPTION})+ -",
        rf"ffmpeg(?: {_FFMPEG_OPTION})* -i {_FILE}"
        rf"(?: {_FFMPEG_OPTION})*(?: -map_channel 0\.0\.(?P<channel>[0-9]))?"
        rf"(?: {_FFMPEG_OPTION})* (?:-|pipe:1?)",
    )
]


def parse_decode_command(command: str) -> tuple[str, int | None] | None:
    """Return the file and the channel index that ``command`` decodes; ``None`` if it does more."""
    command = re.sub(r"\s+(?=-)|(?<=-\w)\s+", " ", command.strip())
    for pattern in DECODE_COMMANDS:
        if match := pattern.fullmatch(command):
            fields = match.groupdict()
            if side := fields.get("side"):  # counted from 1
                return match["file"], int(side) - 1
            return match["file"], int(match["channel"]) if fields.get("channel") else None
    return None
