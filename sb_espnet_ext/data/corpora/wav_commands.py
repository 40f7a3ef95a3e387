"""Run the commands in a ``wav.scp``. Only ``sb-espnet run-wav-scp`` calls this."""

import shutil
import subprocess
from pathlib import Path

from tqdm import tqdm

from sb_espnet_ext.data.corpora.entries import find_base_directory, list_base_candidates
from sb_espnet_ext.data.corpora.kaldi import split_byte_offset
from sb_espnet_ext.data.text_files import read_table
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import check_absent, write_atomically, write_lines


def run_wav_commands(directory: Path, output_directory: Path) -> int:
    """Copy a Kaldi data directory, replacing each command by its audio. Return their count."""
    path = directory / "wav.scp"
    table = read_table(path)
    check_absent(output_directory)
    files = {key: entry for key, (_, entry) in table.items() if not entry.endswith("|")}
    names = (split_byte_offset(entry)[0] for entry in files.values())
    base, lines = find_base_directory(list_base_candidates(path.absolute()), names), []
    with write_atomically(output_directory) as copy:
        (copy / "audio").mkdir(parents=True)
        for key, (line_number, entry) in tqdm(table.items(), "Running commands", delay=2):
            file = base / entry if key in files else Path("audio", f"{line_number:08}.wav")
            if key not in files and (status := _run_command(entry.removesuffix("|"), copy / file)):
                raise InputError(
                    f"{path}, line {line_number}: the command exited with status {status}"
                )
            lines.append(f"{key} {file}")
        for table_name in ("segments", "text", "utt2spk"):
            if (directory / table_name).is_file():
                shutil.copyfile(directory / table_name, copy / table_name)
        write_lines(copy / "wav.scp", lines)
    return len(table) - len(files)


def _run_command(command: str, output_path: Path) -> int:
    with output_path.open("wb") as file:
        shell = ["bash", "-o", "pipefail", "-c", command]
        return subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=file).returncode
