#!/usr/bin/env python3
"""An example plugin for the `command` provider. docs/plugins.md has the contract.

Its machines are local sandboxes, so that it runs anywhere. To lease something else, rewrite `Machines`.

    [profiles.example]
    provider = "command"

    [profiles.example.settings]
    command = ["/opt/outrigger/deploy/plugins/example.py"]
    options = { folder = "~/example-boxes", worker = "worker-svc" }
    probe = { egress = [], metadata = [] }
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Machines:
    """Each machine is named after its operation id. That is what makes every call safe to repeat."""

    def __init__(self, options: Json) -> None:
        self.folder = Path(options["folder"]).expanduser()
        self.worker: str = options.get("worker", "worker-svc")

    def start(self, name: str, authorized_key: str, host_private_key: str) -> Json:
        """Starts the machine with these keys, unless it exists, and says how to reach its sshd."""
        self._sandbox("up", name, f"client-key={authorized_key}", stdin=host_private_key)
        return {"unix": str(self.folder / name / "ssh.sock")}

    def exists(self, name: str) -> bool:
        """Raises if it cannot tell. A guess of False would abandon the work on the machine."""
        return self._sandbox("status", name).strip() != "gone"

    def stop(self, name: str) -> None:
        self._sandbox("down", name)

    def names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]

    def _sandbox(self, verb: str, name: str, *options: str, stdin: str = "") -> str:
        command = [self.worker, "sandbox", verb, str(self.folder / name), *options]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout


def answer(request: Json) -> Json:
    if request["version"] != 1:
        return {"error": f"this plugin speaks version 1, not {request['version']}"}
    machines = Machines(request["options"])
    call = request["call"]
    if call == "list":
        return {"operation_ids": machines.names()}
    name = request["operation_id"]
    if call == "provision":
        dial = machines.start(name, request["authorized_key"], request["host_private_key"])
        return {"lease_id": name, "dial": dial, "user": "box", "host_key": request["host_key"]}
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
