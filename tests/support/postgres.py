"""A private PostgreSQL server."""

import contextlib
import itertools
import os
import shutil
import subprocess

from tests.support.processes import find_free_port
from tests.support.requirements import require_program
from tests.support.servers import create_shared_directory, issue_from_private_ca


class Postgres:
    def __init__(self, directory):
        self._directory = directory
        self._schema_indices = itertools.count()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        require_program("initdb")
        if self._user:
            shutil.chown(directory, self._user)
        self._run("initdb", "-D", "data", "-U", "spamd", "-A", "trust", "-E", "utf8", "--no-sync")

    @property
    def pid(self):
        return int((self._directory / "data/postmaster.pid").read_text().split()[0])

    def enable_tls(self):
        """Restart with TLS on a loopback port. Return the port and the CA's certificate."""
        ca_file, files = issue_from_private_ca(self._directory)
        if self._user:
            shutil.chown(files["key"], self._user)
        port = find_free_port()
        self.stop()
        self.start(
            f"-h 127.0.0.1 -p {port} -c ssl=on "
            f"-c ssl_cert_file={files['certificate']} -c ssl_key_file={files['key']}"
        )
        return port, ca_file

    def start(self, network_options="-c listen_addresses="):
        options = f"-k {self._directory} {network_options} -c fsync=off"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")

    def create_database(self):
        """Return the URL of a new schema, which is far quicker to make than a database."""
        name = f"site{next(self._schema_indices)}"
        url = f"postgresql://spamd:hunter2@/postgres?host={self._directory}"
        self._run("psql", "-X", "-c", f"CREATE SCHEMA {name}", url)
        return f"{url}&options=-csearch_path%3D{name}"

    def run_sql(self, url, sql):
        self._run("psql", "-X", "-v", "ON_ERROR_STOP=1", url, input=sql)

    def _run(self, program, *arguments, **options):
        command = [require_program(program), *arguments]
        subprocess.run(
            command,
            cwd=self._directory,
            user=self._user,
            check=True,
            stdout=subprocess.DEVNULL,
            **options,
        )


@contextlib.contextmanager
def run_server():
    with create_shared_directory() as directory:
        server = Postgres(directory)
        server.start()
        try:
            yield server
        finally:
            with contextlib.suppress(subprocess.CalledProcessError):
                server.stop()
