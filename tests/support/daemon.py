"""A real `spamd serve`, in its own directory."""

import shutil
import signal
import subprocess
import sys
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import find_free_port, kill_group, list_children, wait_until

SPAMD = [sys.executable, "-m", "spamd"]


def run_spamd(*arguments, **options):
    """Run a command, and return the finished process."""
    command = [*SPAMD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


class Daemon:
    """`settings` are the config file. Each of `protocols` gets a free port, and so does `http`."""

    def __init__(
        self,
        directory,
        protocols=("smtp", "lmtp"),
        *,
        model_file=None,
        command=SPAMD,
        env=None,
        **settings,
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.ports = {protocol: find_free_port() for protocol in (*protocols, "http")}
        self.inbox = directory / "inbox"
        self.config = directory / "config.yaml"
        self.settings = {
            "state": str(directory / "state"),
            "next_hop": f"maildir:{self.inbox}",
            "workers": 1,
            **self.ports,
        }
        self.configure(**settings)
        self.state = directory / self.settings["state"]
        if model_file:
            self.state.mkdir(exist_ok=True)
            shutil.copy(model_file, self.state / "current.model")
        self.stdin = subprocess.DEVNULL
        self.command = [*command, "serve", "--config", self.config]
        self._env = env

    def configure(self, **settings):
        for key, value in settings.items():
            if key in self.ports and isinstance(value, dict):
                value = {"listen": self.ports[key], **value}
            self.settings[key] = value
        self.config.write_text(yaml.safe_dump(self.settings))

    def launch(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=self.stdin,
                stdout=log,
                stderr=log,
                env=self._env,
                start_new_session=True,
            )
        return self

    def start(self):
        start_count = self.log.count("ready, with")
        self.launch()
        wait_until(
            lambda: self.log.count("ready, with") > start_count or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.log
        return self

    def reload(self, **settings):
        """Change the config, and wait until the workers have been sent the result."""
        self.configure(**settings)
        reload_count = self.log.count("serving model")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count("serving model") > reload_count)

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        kill_group(self.process)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()
        assert "Traceback" not in self.log, self.log[-2000:]

    @property
    def log(self):
        path = self.directory / "log"
        return path.read_text() if path.exists() else ""

    @property
    def workers(self):
        """The workers' pids, which are the first children. Invalid once a worker has restarted."""
        return list_children(self.process.pid)[: self.settings["workers"]]

    def read_delivered(self):
        return [path.read_bytes() for path in sorted((self.inbox / "new").iterdir())]

    def get(self, path):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.ports['http']}{path}") as response:
            return response.read().decode()

    def get_samples(self, name):
        families = text_string_to_metric_families(self.get("/metrics"))
        return [sample for family in families for sample in family.samples if sample.name == name]

    def get_metric(self, name, **labels):
        """Sum the series that have these labels. Write `class_` for `class`."""
        expected = {key.rstrip("_"): value for key, value in labels.items()}.items()
        return sum(
            sample.value for sample in self.get_samples(name) if expected <= sample.labels.items()
        )

    @property
    def model_id(self):
        [sample] = self.get_samples("spamd_model_info")
        return sample.labels["id"]
