"""A local stand-in for the few Hub endpoints that reading and pushing need. `root/OWNER/NAME` is a repository."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "0" * 40


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def write(self, url):
        """Makes repositories and takes commits. Every file is asked for inline, so none goes to large-file storage."""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers.get("Authorization") != "Bearer hf_test":
            return self.answer(401, {"error": "Invalid credentials"})
        if url.path == "/api/validate-yaml":
            return self.answer(200, {})
        if url.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked.get('organization') or 'me'}/{asked['name']}"
            if new := not (self.server.root / name).exists():
                (self.server.root / name).mkdir(parents=True)
                if asked.get("private") or asked.get("visibility") == "private":
                    (self.server.root / f"{name}.private").touch()
            return self.answer(200 if new else 409, {"url": f"http://{self.headers['Host']}/{name}"})
        name, verb = re.fullmatch(r"/api/models/(.+)/(preupload|commit)/main", url.path).groups()
        if verb == "preupload":
            files = [
                {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in json.loads(body)["files"]
            ]
            return self.answer(200, {"files": files})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "deletedFile":
                (self.server.root / name / line["value"]["path"]).unlink()
            if line["key"] == "file":
                (self.server.root / name / line["value"]["path"]).write_bytes(
                    base64.b64decode(line["value"]["content"])
                )
        return self.answer(
            200, {"commitUrl": f"http://{self.headers['Host']}/{name}/commit/{COMMIT}", "commitOid": COMMIT}
        )

    def do_GET(self):
        url = urlsplit(self.path)
        if self.command == "POST" and "paths-info" not in url.path:
            return self.write(url)
        pattern = r"/(?:api/)?(?:datasets/|models/)?([^/]+/[^/]+)(?:/(\w[\w-]*)/[^/]+/?(.*))?"
        name, verb, inside = re.fullmatch(pattern, unquote(url.path)).groups()
        repo = self.server.root / name
        if not repo.is_dir():
            return self.answer(404, X_Error_Code="RepoNotFound")

        def entry(path):
            kind = "directory" if path.is_dir() else "file"
            return {"type": kind, "path": str(path.relative_to(repo)), "size": path.stat().st_size, "oid": COMMIT}

        target = repo / (inside or "")
        if verb in (None, "revision"):
            files = [{"rfilename": entry(path)["path"]} for path in repo.rglob("*") if path.is_file()]
            private = (self.server.root / f"{name}.private").exists()
            return self.answer(200, {"id": name, "sha": COMMIT, "siblings": files, "private": private})
        if verb == "paths-info":
            asked = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            return self.answer(
                200, [entry(path) for path in repo.rglob("*") if f"={entry(path)['path']}&" in asked + "&"]
            )
        if not target.exists():
            return self.answer(404, X_Error_Code="EntryNotFound")
        if verb == "tree":
            deep = "recursive=true" in url.query.lower()
            return self.answer(200, [entry(path) for path in target.glob("**/*" if deep else "*")])
        content = target.read_bytes()
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.answer(206, content[int(span[1]) : int(span[2]) + 1])
        return self.answer(200, content, ETag=hashlib.sha1(content).hexdigest())

    do_HEAD = do_POST = do_GET


@contextmanager
def serve(root):
    """Yields the environment that points a new process at the stand-in."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root = root
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_TOKEN": ""}
        server.shutdown()
