#!/usr/bin/env python3
"""An example plugin for the `command` provider. docs/plugins.md has the contract.

Its machines are local sandboxes, so that it runs anywhere. To lease something else, rewrite `Machines`.

    [profiles.example]
    provider = "command"

    [profiles.example.settings]
    command = ["/opt/outrigger/deploy/plugins/example.py"]
    options = { folder = "~/example-boxes", worker = "worker-svc" }
    probe = { egress = [], metadata = [] }
    snapshots = true
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Installed files hold the workspace's path, so it must be the same on every machine.
WORKSPACE = "/workspaces/project"


class Machines:
    """Each machine is named after its operation id. That is what makes every call safe to repeat."""

    def __init__(self, options: Json) -> None:
        self.folder = Path(options["folder"]).expanduser()
        self.snapshots = self.folder.with_name(f"{self.folder.name}-snapshots")
        self.worker: str = options.get("worker", "worker-svc")

    def start(self, name: str, authorized_key: str, host_private_key: str, snapshot: str | None) -> Json:
        """Starts the machine with these keys, unless it exists, and gives its part of the lease."""
        options = [f"client-key={authorized_key}", f"workspace={WORKSPACE}"]
        if snapshot:
            options.append(f"snapshot={self.snapshots / snapshot}")
        said = self._sandbox("up", self.folder / name, *options, stdin=host_private_key).splitlines()
        return {
            "dial": {"unix": str(self.folder / name / "ssh.sock")},
            "directory": "/opt/outrigger/state",
            "workspace": WORKSPACE,
            "from_snapshot": "from-snapshot" in said,
        }

    def exists(self, name: str) -> bool:
        """Raises if it cannot tell. A guess of False would abandon the work on the machine."""
        return self._sandbox("status", self.folder / name).strip() != "gone"

    def stop(self, name: str) -> None:
        self._sandbox("down", self.folder / name)

    def names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]

    def take_snapshot(self, name: str, snapshot: str, max_bytes: int) -> int | None:
        """Gives the snapshot's size, or None if it would be too large."""
        options = [f"to={self.snapshots / snapshot}", f"max-bytes={max_bytes}"]
        said = self._sandbox("snapshot", self.folder / name, *options).strip()
        return None if said == "too-large" else int(said.removeprefix("bytes="))

    def remove_snapshot(self, snapshot: str) -> None:
        self._sandbox("remove-snapshot", self.snapshots / snapshot)

    def snapshot_names(self) -> list[str]:
        return [path.name for path in self.snapshots.glob("*")]

    def _sandbox(self, verb: str, folder: Path, *options: str, stdin: str = "") -> str:
        command = [self.worker, "sandbox", verb, str(folder), *options]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def answer(request: Json) -> Json:
    if request["version"] != 1:
        return {"error": f"this plugin speaks version 1, not {request['version']}"}
    machines = Machines(request["options"])
    call = request["call"]
    if call == "list":
        return {"operation_ids": machines.names()}
    if call == "list_snapshots":
        return {"snapshot_ids": machines.snapshot_names()}
    if call == "remove_snapshot":
        machines.remove_snapshot(request["snapshot_id"])
        return {"state": "gone"}

    name = request["operation_id"]
    if call == "provision":
        keys = request["authorized_key"], request["host_private_key"]
        machine = machines.start(name, *keys, request.get("snapshot_id"))
        return {"lease_id": name, "user": "box", "host_key": request["host_key"], **machine}
    if call == "snapshot":
        size = machines.take_snapshot(name, request["snapshot_id"], request["max_bytes"])
        return {"state": "too_large"} if size is None else {"state": "ready", "bytes": size}
    if call == "destroy":
        machines.stop(name)
    elif call != "inspect":
        return {"error": f"this plugin has no call {call!r}"}
    return {"state": "alive" if machines.exists(name) else "gone"}


def main() -> None:
    try:
        result = answer(json.load(sys.stdin))
    except subprocess.CalledProcessError as error:
        result = {"error": error.stderr, "retry": True}
    except KeyError as error:
        result = {"error": f"{error} is missing; check the profile's `options`"}
    except OSError as error:
        result = {"error": str(error)}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()
