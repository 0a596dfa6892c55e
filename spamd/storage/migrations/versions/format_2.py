"""Store format 2: a message is stored once, with a label for each author."""

import time

import sqlalchemy as sa
from alembic import op

from spamd.config.user_names import normalize_user_name

revision = "2"
down_revision = "1"

_INSERT_LABELS = """
    INSERT INTO labels (serial, digest, repeat, is_correction, user_name, class_name, learned,
        is_disputed, source, name)
"""


def upgrade() -> None:
    _create_tables()
    _create_sender_tables()
    _create_console_tables()
    _copy_samples()
    _copy_users()
    op.drop_table("samples")
    op.create_index("messages_by_size", "messages", ["size"])
    op.create_index(
        "labels_by_digest",
        "labels",
        ["digest", "is_correction", "user_name", "repeat"],
        unique=True,
    )
    op.create_index("labels_by_author", "labels", ["is_correction", "user_name", "class_name"])
    op.create_index("user_changes_by_user", "user_changes", ["user_name", "time"])
    # Fitted models hold users' corrections and the starter in their shared counts, so they are
    # marked as stale, and the new revision has the served model published again.
    op.execute("UPDATE site SET format = 2")
    op.execute("UPDATE site SET revision = revision + 1 WHERE revision > 0")
    op.execute("INSERT INTO forgettings SELECT revision, 0 FROM site WHERE revision > 0")


def _create_tables() -> None:
    serial_type = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite's rowid
    op.create_table(
        "messages",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column("serial", serial_type, primary_key=True, autoincrement=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("repeat", sa.Integer, nullable=False),
        sa.Column("is_correction", sa.Boolean, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("class_name", sa.Text, nullable=False),
        sa.Column("learned", sa.Double, nullable=False),
        sa.Column("is_disputed", sa.Boolean, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("account", sa.Text),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("first_serial", sa.BigInteger),
        sa.Column("is_suspended", sa.Boolean, nullable=False),
    )
    op.create_table(
        "user_changes",
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("change_count", sa.Integer, nullable=False),
    )
    op.create_table(
        "imap_positions",
        sa.Column("url", sa.Text, primary_key=True),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("uid_validity", sa.BigInteger, nullable=False),
        sa.Column("last_uid", sa.BigInteger, nullable=False),
    )


def _create_sender_tables() -> None:
    op.create_table(
        "sender_state",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("secret", sa.LargeBinary, nullable=False),
        sa.Column("list_revision", sa.BigInteger, nullable=False),
        sa.Column("correspondent_revision", sa.BigInteger, nullable=False),
        sa.Column("deletion_revision", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "senders",
        sa.Column("pattern", sa.Text, primary_key=True),
        sa.Column("user_name", sa.Text, primary_key=True),
        sa.Column("domain", sa.Text, primary_key=True),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("is_unverified", sa.Boolean, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )
    op.create_table(
        "correspondents",
        sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("address_key", sa.BigInteger, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_index("correspondents_by_user", "correspondents", ["user_name", "address_key"])
    op.create_index("correspondents_by_revision", "correspondents", ["revision"])


def _create_console_tables() -> None:
    op.create_table(
        "console_accounts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("password_hash", sa.Text, nullable=False),
        sa.Column("password_time", sa.Double, nullable=False),
    )
    op.create_table(
        "console_sessions",
        sa.Column("token_hash", sa.LargeBinary, primary_key=True),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("is_login_link", sa.Boolean, nullable=False),
        sa.Column("expiry_time", sa.Double, nullable=False),
    )
    op.create_table(
        "audit_log",
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
    )
    op.create_index("audit_log_by_time", "audit_log", ["time"])


def _copy_samples() -> None:
    op.execute("""
        INSERT INTO messages SELECT identity, size, document FROM samples AS sample
        WHERE repeat = (SELECT min(repeat) FROM samples WHERE identity = sample.identity)
        ORDER BY serial
    """)
    op.execute(f"""{_INSERT_LABELS}
        SELECT serial, identity, repeat, correction, coalesce(user_name, ''),
            CASE WHEN correction THEN label ELSE coalesce(trained_label, label) END,
            learned, false, source, name
        FROM samples
    """)
    # A correction overwrote the serial, time and file name of the label from `train`. A negative
    # serial and the store's earliest time put that label before all others.
    op.execute(f"""{_INSERT_LABELS}
        SELECT -serial, identity, repeat, false, '', trained_label,
            (SELECT min(learned) FROM samples), false, 'train', ''
        FROM samples WHERE correction AND trained_label IS NOT NULL
    """)


def _copy_users() -> None:
    connection = op.get_bind()
    names = connection.scalars(sa.text("SELECT DISTINCT user_name FROM labels")).all()
    for name in names:
        if (new_name := normalize_user_name(name)) != name:
            update = sa.text("UPDATE labels SET user_name = :new_name WHERE user_name = :name")
            connection.execute(update, {"name": name, "new_name": new_name})
    op.execute("""
        INSERT INTO users SELECT user_name, min(serial), false FROM labels
        WHERE user_name <> '' GROUP BY user_name
    """)
    insert_changes = sa.text("""
        INSERT INTO user_changes SELECT user_name, learned, 1 FROM labels
        WHERE user_name <> '' AND learned > :since
    """)
    connection.execute(insert_changes, {"since": time.time() - 24 * 3600})
