"""A mock wandb server on the loopback address, with the endpoints that the client calls."""

import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = defaultdict(dict)  # the upsertBucket variables, by run id
        self.files = defaultdict(lambda: defaultdict(dict))  # by run id, file name and line index
        self.upload_paths = []
        self.received_bytes = b""
        self.hanging_path = None  # Requests whose path contains this get no response.
        self.choose_status = lambda path, body: 200  # Any other status discards the request.
        self.close_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.close_event.set()
        self.shutdown()
        self.server_close()

    def get_history(self, run_id):
        lines = self.files[run_id]["wandb-history.jsonl"]
        return [json.loads(line) for _, line in sorted(lines.items())]

    def get_summary(self, run_id):
        return json.loads(self.files[run_id]["wandb-summary.json"].get(0, "{}"))

    def handle_graphql(self, query, variables):
        if "upsertBucket" in query:
            return self.upsert_run(variables)
        if "RunResumeStatus" in query:
            return {"model": {"bucket": self.get_resume_status(variables["name"])}}
        if "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{self.url}/upload/{variables['run']}/{name}"}
                for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": "", "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "lab", "username": "lab", "flags": "{}"}}

    def upsert_run(self, variables):
        run = self.runs[variables.get("name") or variables["id"]]
        run |= {key: value for key, value in variables.items() if value is not None}
        project = {"name": run["project"], "entity": {"name": "lab"}}
        bucket = {"id": run["name"], "name": run["name"], "project": project}
        return {"upsertBucket": {"bucket": bucket | {"displayName": run["displayName"]}}}

    def get_resume_status(self, run_id):
        if run_id not in self.runs:
            return None
        history = self.get_history(run_id)
        return {
            "id": run_id,
            "name": run_id,
            "config": self.runs[run_id]["config"],
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(self.get_summary(run_id)),
            "historyLineCount": len(history),
            "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
            "tags": self.runs[run_id].get("tags", []),
        }

    def store_chunks(self, run_id, files):
        for name, chunk in files.items():
            self.files[run_id][name].update(enumerate(chunk["content"], chunk["offset"]))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, response = self.server, {}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        server.received_bytes += body
        if server.hanging_path and server.hanging_path in self.path:
            server.close_event.wait()
            return
        status = server.choose_status(self.path, body)
        if status != 200:
            response = {"error": "rejected"}
        elif self.path == "/graphql":
            request = json.loads(body)
            response = {"data": server.handle_graphql(request["query"], request.get("variables"))}
        elif self.path.endswith("/file_stream"):
            server.store_chunks(self.path.split("/")[-2], json.loads(body).get("files", {}))
        else:
            server.upload_paths.append(self.path)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_PUT = do_POST

    def log_message(self, *_):
        pass
