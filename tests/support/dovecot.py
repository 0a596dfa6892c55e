"""A private Dovecot instance that runs the snippets in config/dovecot, on other ports."""

import contextlib
import imaplib
import shutil
import subprocess
from pathlib import Path

from tests.support.processes import find_free_port, is_listening, kill_group, wait_until
from tests.support.requirements import require_program, require_root
from tests.support.servers import SNIPPETS, read_snippet


class Dovecot:
    """Accepts any user with the password "secret". The user `full` is over quota.

    `features` are the arguments of install.sh, which runs on entry unless they are empty.
    `replacements` maps strings in the shipped files to their substitutes.
    `directory` stands in for /etc/dovecot, and `source_directory` for config/dovecot.
    """

    def __init__(self, parent_directory, features=("filing",), replacements=None):
        require_root("to start Dovecot")
        self.port, self.imap_port = find_free_port(), find_free_port()
        self.directory = parent_directory / "dovecot"
        self.source_directory = self.directory / "source"
        self.config = self.directory / "dovecot.conf"
        self._features = features
        shutil.copytree(SNIPPETS / "dovecot", self.source_directory)
        for path in filter(Path.is_file, self.source_directory.rglob("*")):
            text = read_snippet(path, {24: self.port}).replace("/etc/dovecot", str(self.directory))
            for old, new in (replacements or {}).items():
                text = text.replace(old, new)
            path.write_text(text)
        (self.directory / "conf.d").mkdir()
        (self.directory / "mail").mkdir()
        shutil.chown(self.directory / "mail", "nobody")
        account = f"uid=nobody gid=nogroup home={self.directory}/mail/%n"
        (self.directory / "users").write_text("full@lab.test:::::::userdb_quota_rule=*:bytes=10\n")
        self.config.write_text(f"""
base_dir = {self.directory}/run
state_dir = {self.directory}/state
log_path = {self.directory}/log
protocols = lmtp imap
listen = 127.0.0.1
ssl = no
hostname = lab.test
postmaster_address = postmaster@lab.test
mail_location = maildir:~/Maildir
mail_fsync = never
mail_plugins = quota
quota_full_tempfail = yes
plugin {{
  quota = maildir
  quota_grace = 0
}}
namespace inbox {{
  inbox = yes
}}
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = passwd-file
  args = {self.directory}/users
  default_fields = {account}
}}
userdb {{
  driver = static
  args = {account} allow_all_users=yes
}}
service imap-login {{
  inet_listener imap {{
    port = {self.imap_port}
  }}
}}
!include_try conf.d/*.conf
""")

    def __enter__(self):
        if self._features:
            result = self.run_installer(*self._features)
            assert result.returncode == 0, result.stderr
        command = [require_program("dovecot"), "-F", "-c", self.config]
        self._process = subprocess.Popen(command, start_new_session=True)
        wait_until(lambda: is_listening(self.port) and is_listening(self.imap_port))
        return self

    def __exit__(self, *error):
        kill_group(self._process)

    def run_installer(self, *features):
        require_program("sievec")
        command = [self.source_directory / "install.sh", *features]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    @contextlib.contextmanager
    def open_imap(self, user):
        with imaplib.IMAP4("127.0.0.1", self.imap_port) as imap:
            imap.login(f"{user}@lab.test", "secret")
            yield imap

    def read_messages(self, user, mailbox=""):
        maildir = self.directory / "mail" / user / "Maildir" / (mailbox and f".{mailbox}")
        return [path.read_bytes() for part in ("cur", "new") for path in maildir.glob(f"{part}/*")]
