"""A process that executes runs for `pool`: a JSON order on each line of its input, JSON events on its output."""

import json
import os
import queue
import threading
from pathlib import Path
from typing import Any

from ..startup import tune_process


def main() -> None:
    tune_process()
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a plug-in prints must not be read as an event
    # On Windows, a thread that blocks on standard input can deadlock the import of numpy. So it reads a copy.
    lines = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in lines:
            orders.put(line)
        os._exit(0)  # the input closes when the parent ends, however it ends, so no worker is left an orphan

    threading.Thread(target=listen, daemon=True).start()

    def send(**event: Any) -> None:
        events.write(json.dumps(event) + "\n")

    from ..runtime.ranks import Ranks
    from .execute import execute
    from .plugins import load_plugin
    from .schema import Run, RunSettings

    ranks = Ranks(sharded=True)
    while order := json.loads(orders.get()):
        for path, files in order["plugins"].items():  # as the study began, though its author may be editing it
            load_plugin(Path(path), {name: bytes.fromhex(source) for name, source in files.items()})
        run = Run(order["name"], order["variant"], RunSettings.model_validate(order["settings"]))
        send(failure=execute(run, Path(order["out"]), ranks, lambda *progress: send(progress=progress)))


if __name__ == "__main__":
    main()
