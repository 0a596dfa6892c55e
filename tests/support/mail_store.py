"""A private Dovecot that stores mail in a chosen format, and serves it over IMAPS."""

import contextlib
import shutil
import subprocess

from imapclient import IMAPClient

from tests.support.processes import find_free_port, is_listening, kill_group, wait_until
from tests.support.requirements import require_program, require_root
from tests.support.servers import create_shared_directory, issue_from_private_ca


class MailStore:
    """Accepts any user with the password "secret". `Quarantäne` has the Junk attribute."""

    def __init__(self, directory, location, compression):
        self.root, self.config = directory / "vmail", directory / "dovecot.conf"
        self.port, self.tls_port = find_free_port(), find_free_port()
        self.ca_file, tls = issue_from_private_ca(directory)
        self.password_file = directory / "password"
        self.password_file.write_text("secret\n")
        self.root.mkdir()
        shutil.chown(self.root, "nobody")
        self.config.write_text(f"""
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{tls["certificate"]}
ssl_key = <{tls["key"]}
auth_failure_delay = 0
mail_location = {location}
mail_fsync = never
mail_plugins = zlib
plugin {{
  zlib_save = {compression}
}}
namespace inbox {{
  inbox = yes
  mailbox Quarantäne {{
    special_use = \\Junk
  }}
}}
passdb {{
  driver = static
  args = password=secret
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={self.root}/%d/%n
}}
service imap-login {{
  inet_listener imap {{
    port = {self.port}
  }}
  inet_listener imaps {{
    port = {self.tls_port}
  }}
}}
""")

    def open_client(self, user):
        client = IMAPClient("127.0.0.1", self.port, ssl=False)
        client.login(user, "secret")
        return client

    def append_messages(self, user, mailbox, messages, flags=()):
        with self.open_client(user) as client:
            if not client.folder_exists(mailbox):
                client.create_folder(mailbox)
            for raw in messages:
                client.append(mailbox, raw, flags)

    def build_imap_arguments(self, *users):
        urls = [f"imaps://{user}@localhost:{self.tls_port}" for user in users]
        return [*urls, "--ca-file", self.ca_file, "--password-file", self.password_file]


@contextlib.contextmanager
def run_mail_store(location, compression="zstd"):
    require_root("to start Dovecot")
    with create_shared_directory() as directory:
        store = MailStore(directory, location, compression)
        command = [require_program("dovecot"), "-F", "-c", store.config]
        process = subprocess.Popen(command, start_new_session=True)
        try:
            wait_until(lambda: is_listening(store.tls_port))
            yield store
        finally:
            kill_group(process)
