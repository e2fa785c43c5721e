"""A real Alertmanager on loopback, with clustering off."""

import json
import subprocess
import time
import urllib.request

from tests.kafka.broker import free_port, require

PROGRAM = "prometheus-alertmanager"
QUIET = "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n"


def eventually(check, seconds=30):
    """What `check` returns, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the awaited condition never held"
        time.sleep(0.1)
    return result


class Alertmanager:
    def __init__(self, directory, config=QUIET):
        require(PROGRAM)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "config.yml").write_text(config)
        self.directory, self.port = directory, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.process = None

    def start(self):
        command = [
            PROGRAM,
            f"--config.file={self.directory / 'config.yml'}",
            f"--storage.path={self.directory}",
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--cluster.listen-address=",
            "--log.level=error",
        ]
        self.process = subprocess.Popen(command)
        eventually(self._answers)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def alerts(self):
        """Those that are firing, each with its `labels` and `annotations`."""
        with urllib.request.urlopen(f"{self.url}/api/v2/alerts", timeout=10) as answer:
            return json.load(answer)

    def firing(self, *labels):
        return sorted(tuple(alert["labels"][name] for name in labels) for alert in self.alerts())

    def _answers(self):
        try:
            return self.alerts() is not None
        except OSError:
            return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
