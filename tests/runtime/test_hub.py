"""A Hugging Face repository as MODEL, from a server on the loopback interface."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from helpers import CLIP, STORED, run_python, write_text
from stock_directories import RESNET_YAML, write_published_model

from sb_espnet_ext import load
from sb_espnet_ext.runtime.hub import parse_repository_name

COMMIT = "1" * 40
CLIENT = """
import json, sys
from sb_espnet_ext import load
from sb_espnet_ext.errors import InputError
results = {}
for name in sys.argv[2:]:
    try:
        results[name] = load(name).embed(sys.argv[1]).tolist()
    except InputError as error:
        results[name] = str(error)
print(json.dumps(results))
"""


class HubHandler(BaseHTTPRequestHandler):
    """Serves ``server.root / owner / name`` through the hub's HTTP interface."""

    def do_GET(self):
        parts = unquote(urlsplit(self.path).path).removeprefix("/api/models").split("/")[1:]
        self.server.requests.append("/".join(parts))
        directory = self.server.root.joinpath(*parts[:2])
        sizes = {path.name: path.stat().st_size for path in directory.glob("*")}
        body = None
        if sizes and parts[2] == "revision":
            siblings = [{"rfilename": name} for name in sizes]
            body = json.dumps({"id": "/".join(parts[:2]), "sha": COMMIT, "siblings": siblings})
        elif sizes and parts[2] == "tree":
            files = [{"type": "file", "path": n, "size": s, "oid": n} for n, s in sizes.items()]
            body = json.dumps(files)
        elif parts[-1] in sizes:
            body = (directory / parts[-1]).read_bytes()
        content = body.encode() if isinstance(body, str) else body or b""
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.root, server.requests = tmp_path / "hub", []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def embed_with_each(names, server, directory, **environment):
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(directory / "cache"),
        "HF_HUB_CACHE": str(directory / "cache/hub"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "no_proxy": "127.0.0.1",
        "NO_PROXY": "127.0.0.1",
    }
    return json.loads(run_python("-c", CLIENT, CLIP, *names, cwd=directory, **environment).stdout)


def test_a_repository_opens_online_and_from_the_cache(server, tmp_path):
    published = write_published_model(server.root / "publisher/spkrec-resnet")
    shutil.copytree(STORED / "speaker_speechbrain", server.root / "publisher/own")
    write_text(tmp_path / "only_yaml/hyperparams.yaml", RESNET_YAML)
    unsupported = shutil.copytree(published, server.root / "publisher/ecapa")
    write_text(unsupported / "hyperparams.yaml", RESNET_YAML.replace("ResNet", "ECAPA_TDNN"))
    directories = {
        "publisher/spkrec-resnet": published,
        "hf://publisher/own": STORED / "speaker_speechbrain",
        "only_yaml": published,
    }
    failing = ["publisher/ecapa", "publisher/absent", "only_yml/private", "exp/private"]
    online = embed_with_each([*directories, *failing], server, tmp_path, HF_HUB_OFFLINE="0")
    assert "ECAPA_TDNN is unsupported" in online["publisher/ecapa"]
    assert "no such directory or file, and the Hugging Face" in online["publisher/absent"]
    assert "pass hf://exp/private" in online["exp/private"]
    assert not [url for url in server.requests if "private" in url]
    assert not [url for url in server.requests if "ecapa" in url and url.endswith(".ckpt")]

    server.requests.clear()
    offline = embed_with_each(directories, server, tmp_path, HF_HUB_OFFLINE="1")
    assert not server.requests
    for name, directory in directories.items():
        for results in (online, offline):
            np.testing.assert_allclose(results[name], load(directory).embed(CLIP), atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        Path("owner/name"),
        "name",
        "./owner/name",
        "/owner/name",
        "~/name",
        "../name",
        "owner/name/",
        "owner/name/part",
        "owner/model",
        "owner/name.onnx",
        "results/name",
        "speakers/name",
        "speakres/name",
    ],
)
def test_a_path_is_no_repository_name(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "speakers").mkdir()
    assert parse_repository_name("speechbrain/spkrec-resnet-voxceleb")
    assert parse_repository_name(model) is None
