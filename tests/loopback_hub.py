"""A stand-in for the Hub: enough of its HTTP interface for the real clients to push and download."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN, OWNER = "hf_loopback_token", "lab"
REPO = r"(?P<name>[\w.-]+/[\w.-]+)"
API = rf"/api/(?P<kind>model|dataset|space)s/{REPO}"
WEB = rf"/(?:(?P<kind>dataset|space)s/)?{REPO}"


@dataclass
class Repo:
    private: bool = False
    gated: bool = False
    files: dict = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def make_hub():
    """A handler class, and its repositories by (kind, name)."""
    repos, blobs = {}, {}

    class Hub(BaseHTTPRequestHandler):
        def route(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.base, self.known = f"http://{self.headers['Host']}", self.headers["Authorization"] == f"Bearer {TOKEN}"
            routes = {
                "/api/repos/create": self.create,
                "/api/repos/delete": self.delete,
                "/api/validate-yaml": self.validate,
                r"/blobs/(?P<oid>\w+)": self.store,
                rf"{API}/preupload/.+": self.preupload,
                rf"{API}/commit/.+": self.commit,
                rf"{API}/tree/[^/]+/?(?P<under>.*)": self.tree,
                rf"{API}/paths-info/.+": self.paths_info,
                rf"{API}(?:/revision/.+)?": self.info,
                rf"{WEB}\.git/info/lfs/objects/batch": self.batch,
                rf"{WEB}/resolve/[^/]+/(?P<path>.+)": self.resolve,
            }
            for pattern, action in routes.items():
                if match := re.fullmatch(pattern, unquote(urlsplit(self.path).path)):
                    found = match.groupdict()
                    if "name" in found:
                        self.name = found.pop("name")
                        self.repo = repos.get((found.pop("kind") or "model", self.name))
                        if self.repo is None or (self.repo.private and not self.known):
                            return self.refuse(404, "RepoNotFound")
                    return action(**found)
            return self.refuse(404, "EntryNotFound")

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = route

        def reply(self, body, status=200, headers=None):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **(headers or {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        def refuse(self, status, code=""):
            self.reply({"error": code}, status, {"X-Error-Code": code})

        def create(self):
            asked = json.loads(self.body)
            kind, name = asked.get("type", "model"), f"{asked['organization']}/{asked['name']}"
            if not self.known or asked["organization"] != OWNER:
                return self.refuse(403 if self.known else 401)
            status = 409 if (kind, name) in repos else 200
            repos.setdefault((kind, name), Repo(private=asked.get("visibility") == "private"))
            return self.reply({"url": f"{self.base}/{'' if kind == 'model' else kind + 's/'}{name}"}, status)

        def delete(self):
            asked = json.loads(self.body)
            del repos[asked.get("type") or "model", f"{asked['organization']}/{asked['name']}"]
            self.reply({})

        def validate(self):
            if b"no-such-license" in self.body:
                return self.reply({"errors": [{"message": '"license" must be one of [mit, apache-2.0]'}]}, 400)
            return self.reply({})

        def preupload(self):
            paths = [file["path"] for file in json.loads(self.body)["files"]]
            modes = {
                path: "lfs" if path.endswith((".safetensors", ".parquet", ".png")) else "regular" for path in paths
            }
            self.reply({"files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()]})

        def batch(self):
            objects = json.loads(self.body)["objects"]
            actions = [o | {"actions": {"upload": {"href": f"{self.base}/blobs/{o['oid']}"}}} for o in objects]
            self.reply({"transfer": "basic", "objects": actions})

        def store(self, oid):
            blobs[oid] = self.body
            self.reply(b"")

        def commit(self):
            if not self.known:
                return self.refuse(401)
            if self.name.endswith("-over-quota"):
                return self.reply({"error": "Your storage limit is reached"}, 403)
            for line in map(json.loads, self.body.splitlines()):
                key, value = line["key"], line["value"]
                if key == "deletedFile":
                    del self.repo.files[value["path"]]
                elif key != "header":
                    self.repo.files[value["path"]] = (
                        blobs[value["oid"]] if key == "lfsFile" else base64.b64decode(value["content"])
                    )
            self.repo.commits += 1
            return self.reply(
                {"commitUrl": f"{self.base}/{self.name}/commit/{self.repo.sha}", "commitOid": self.repo.sha}
            )

        def info(self):
            siblings = [{"rfilename": path} for path in self.repo.files]
            self.reply({"id": self.name, "sha": self.repo.sha, "private": self.repo.private, "siblings": siblings})

        def entries(self):
            files = self.repo.files
            folders = {path.rpartition("/")[0] for path in files} - {""}
            return [
                *(
                    {"type": "file", "path": path, "size": len(data), "oid": blob_id(data)}
                    for path, data in files.items()
                ),
                *({"type": "directory", "path": path, "oid": "0" * 40} for path in folders),
            ]

        def tree(self, under):
            deep = "recursive=true" in self.path.lower()
            inside = [e for e in self.entries() if e["path"].rpartition("/")[0] == under or (deep and not under)]
            return self.reply(inside) if inside or not under else self.refuse(404, "EntryNotFound")

        def paths_info(self):
            text = self.body.decode()
            paths = json.loads(text)["paths"] if text.startswith("{") else parse_qs(text)["paths"]
            self.reply([entry for entry in self.entries() if entry["path"] in paths])

        def resolve(self, path):
            if self.repo.gated:
                return self.refuse(403, "GatedRepo")
            if path not in self.repo.files:
                return self.refuse(404, "EntryNotFound")
            data = self.repo.files[path]
            headers = {"ETag": f'"{blob_id(data)}"', "X-Repo-Commit": self.repo.sha}
            if part := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
                return self.reply(data[int(part[1]) : int(part[2] or len(data)) + 1], 206, headers)
            return self.reply(data, 200, headers)

        def log_message(self, *_):
            pass

    return Hub, repos
