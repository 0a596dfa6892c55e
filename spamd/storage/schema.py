"""The tables of the current store format. A change needs a revision in migrations/versions."""

import sqlalchemy as sa

FORMAT = 2  # also the id of the latest Alembic revision

_ROW_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

metadata = sa.MetaData()

site = sa.Table(
    "site",
    metadata,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("base", sa.BigInteger, nullable=False),
    sa.Column("held", sa.Boolean, nullable=False, key="is_pinned"),
    sa.Column("refused", sa.BigInteger, nullable=False, key="attempted_revision"),
    sa.Column("dropped", sa.BigInteger, nullable=False, key="dropped_count"),
)
# A message is stored for as long as it has a label.
messages = sa.Table(
    "messages",
    metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("document", sa.LargeBinary, nullable=False),
)
# A message has at most one correction from each author, and one label from `train` for each time
# that a table repeats it.
labels = sa.Table(
    "labels",
    metadata,
    sa.Column("serial", _ROW_ID, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("repeat", sa.Integer, nullable=False),
    sa.Column("is_correction", sa.Boolean, nullable=False),
    sa.Column("user_name", sa.Text, nullable=False),  # "" for the administrator
    sa.Column("class_name", sa.Text, nullable=False),
    sa.Column("learned", sa.Double, nullable=False),
    # As of the last fit. A label from `train` with this mark is called a suspect.
    sa.Column("is_disputed", sa.Boolean, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("account", sa.Text),  # whose mailbox `train` read it from
)
users = sa.Table(
    "users",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("first_serial", sa.BigInteger),  # models fitted through it may hold the user's mail
    sa.Column("is_suspended", sa.Boolean, nullable=False),
)
# The last day's changes, for learning.user_daily_limit. They outlive the labels.
user_changes = sa.Table(
    "user_changes",
    metadata,
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("change_count", sa.Integer, nullable=False),
)
# How far `train` has read each IMAP mailbox.
imap_positions = sa.Table(
    "imap_positions",
    metadata,
    sa.Column("url", sa.Text, primary_key=True),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("uid_validity", sa.BigInteger, nullable=False),
    sa.Column("last_uid", sa.BigInteger, nullable=False),
)
# A model fitted before `revision`, through `oldest_serial` or later, may hold a withdrawn label.
forgettings = sa.Table(
    "forgettings",
    metadata,
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("oldest_serial", sa.BigInteger, nullable=False),
)
models = sa.Table(
    "models",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("record", sa.Text, nullable=False),
)
# At most one row.
sender_state = sa.Table(
    "sender_state",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("secret", sa.LargeBinary, nullable=False),
    sa.Column("list_revision", sa.BigInteger, nullable=False),
    sa.Column("correspondent_revision", sa.BigInteger, nullable=False),
    sa.Column("deletion_revision", sa.BigInteger, nullable=False),
)
# `user_name` and `domain` are the scope. Both are "" for the site.
senders = sa.Table(
    "senders",
    metadata,
    sa.Column("pattern", sa.Text, primary_key=True),
    sa.Column("user_name", sa.Text, primary_key=True),
    sa.Column("domain", sa.Text, primary_key=True),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("is_unverified", sa.Boolean, nullable=False),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
)
# `key` is a key of the correspondent index. `address_key` is that of (user_name, address).
correspondents = sa.Table(
    "correspondents",
    metadata,
    sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("address_key", sa.BigInteger, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
)
console_accounts = sa.Table(
    "console_accounts",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("password_hash", sa.Text, nullable=False),
    sa.Column("password_time", sa.Double, nullable=False),
)
console_sessions = sa.Table(
    "console_sessions",
    metadata,
    sa.Column("token_hash", sa.LargeBinary, primary_key=True),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("is_login_link", sa.Boolean, nullable=False),
    sa.Column("expiry_time", sa.Double, nullable=False),
)
audit_log = sa.Table(
    "audit_log",
    metadata,
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("account", sa.Text, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
)
# PostgreSQL only: with SQLite the models are files in the state directory.
model_files = sa.Table(
    "model_files",
    metadata,
    sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
