"""A private Postfix instance that runs the snippets in config/postfix, on other ports."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.processes import find_free_port, is_listening, is_running, wait_until
from tests.support.requirements import require_program, require_root
from tests.support.servers import ROOT, SNIPPETS, read_snippet

_SERVICES = """
pickup unix n - n 60 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
lmtp unix - - n - - lmtp -o lmtp_line_length_limit=0
anvil unix - - n - 1 anvil
tlsmgr unix - - n 1000? 1 tlsmgr
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """Accepts mail for lab.test on `port` and `submission_port`; delivers to `mailbox_port`."""

    def __init__(self, directory, setup, ports, mailbox_port, main=""):
        require_root("to start Postfix")
        self._postfix = require_program("postfix")
        self.port = find_free_port()
        self.submission_port = find_free_port()
        self._ports = ports
        self.directory = directory / "postfix"
        for name in ("queue", "data"):
            (self.directory / name).mkdir(parents=True)
        shutil.chown(self.directory / "data", "postfix")
        master = read_snippet(SNIPPETS / "postfix" / setup / "master.cf", ports)
        if not re.search("(?m)^smtp inet", master):
            master += "smtp inet n - n - - smtpd\n"
        master = re.sub("(?m)^smtp inet", f"127.0.0.1:{self.port} inet", master)
        master += f"127.0.0.1:{self.submission_port} inet n - n - - smtpd\n"
        (self.directory / "master.cf").write_text(master + _SERVICES)
        shipped_main = read_snippet(SNIPPETS / "postfix" / setup / "main.cf", ports)
        transport = f"virtual_transport = lmtp:inet:[127.0.0.1]:{mailbox_port}"
        (self.directory / "main.cf").write_text(f"""
compatibility_level = 3.6
queue_directory = {self.directory}/queue
data_directory = {self.directory}/data
maillog_file = {self.directory}/log
maillog_file_prefixes = {self.directory}
myhostname = mx.lab.test
mydestination =
alias_maps =
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
smtpd_peername_lookup = no
local_header_rewrite_clients =
default_transport = error
relay_transport = error
local_transport = error
in_flow_delay = 0
virtual_mailbox_domains = lab.test
{"" if "virtual_transport" in shipped_main else transport}
{shipped_main}
{main}
""")

    def __enter__(self):
        # Postfix programs sleep until a configuration file's mtime is at least a second old.
        for path in self.directory.glob("*.cf"):
            os.utime(path, (0, 0))
        self.run(self._postfix, "start")
        wait_until(lambda: is_listening(self.port))
        return self

    def __exit__(self, *error):
        master = int((self.directory / "queue/pid/master.pid").read_text())
        subprocess.run(["kill", str(master)], check=True)
        wait_until(lambda: not is_running(master))

    def run(self, program, *arguments):
        command = [require_program(program), "-c", self.directory, *arguments]
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr + self.log[-1000:]
        return process.stdout

    def run_documented_commands(self, page, keyword, replacements=()):
        """Run the shell block of docs/`page` that contains `keyword`, before Postfix starts.

        Only ports, service names and the (old, new) pairs in `replacements` are substituted.
        """
        blocks = re.findall(r"(?s)```sh\n(.*?)```", read_snippet(ROOT / "docs" / page, self._ports))
        [script] = [block for block in blocks if keyword in block]
        for old, new in [
            ("submission/inet", f"127.0.0.1:{self.submission_port}/inet"),
            ("smtp/inet", f"127.0.0.1:{self.port}/inet"),
            ("sudo postfix reload", ""),
            *replacements,
        ]:
            script = script.replace(old, new)
        path = f"{Path(self._postfix).parent}:{os.environ['PATH']}"
        environment = {"PATH": path, "MAIL_CONFIG": str(self.directory)}
        subprocess.run(["sh", "-ec", f'sudo() {{ "$@"; }}\n{script}'], env=environment, check=True)

    @property
    def log(self):
        path = self.directory / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def count_queued_messages(self):
        return len(self.run("postqueue", "-j").splitlines())
