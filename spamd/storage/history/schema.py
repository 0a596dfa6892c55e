"""The history's tables. They have their own format number, since they may be in their own file."""

import sqlalchemy as sa

FORMAT = 1

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

metadata = sa.MetaData()

state = sa.Table(
    "history_state",
    metadata,
    sa.Column("format", sa.Integer, nullable=False),
    sa.Column("linked_serial", sa.BigInteger, nullable=False),  # of the last label looked up
)
rows = sa.Table(
    "history_rows",
    metadata,
    sa.Column("id", _ID, primary_key=True, autoincrement=False),
    sa.Column("message_key", sa.BigInteger, nullable=False),
    sa.Column("period", sa.Integer, nullable=False),
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("probability", sa.Double),
    sa.Column("result", sa.Text, nullable=False),
    sa.Column("recipient", sa.Text, nullable=False),
    # The keys are normalized for searching, and NULL if there is no value.
    sa.Column("recipient_key", sa.Text),
    sa.Column("sender_key", sa.Text),
    sa.Column("from_key", sa.Text),  # NULL too if it equals sender_key
    sa.Column("login", sa.Text),
    sa.Column("queue_id", sa.Text),
    sa.Column("fingerprint", sa.BigInteger),
    sa.Column("sender", sa.Text),
    sa.Column("from_header", sa.Text, nullable=False),
    sa.Column("from_address", sa.Text, nullable=False),
    sa.Column("subject", sa.Text, nullable=False),
    sa.Column("message_id", sa.Text, nullable=False),
    sa.Column("model", sa.Text),
    sa.Column("protocol", sa.Text, nullable=False),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
)
# Each index starts with the period, so a batch of inserts changes a few pages and not one a row.
# A search probes every period.
for _name in ("recipient_key", "sender_key", "from_key", "login", "queue_id", "fingerprint"):
    _has_value = rows.c[_name].is_not(None)
    sa.Index(
        f"history_by_{_name}",
        rows.c.period,
        rows.c[_name],
        sqlite_where=_has_value,
        postgresql_where=_has_value,
    )
# The case-folded subject of each row. A substring search scans this narrow table.
subjects = sa.Table(
    "history_subjects",
    metadata,
    sa.Column("id", _ID, primary_key=True, autoincrement=False),
    sa.Column("folded_subject", sa.Text, nullable=False),
)
# `id` is the message's key. With a digest, `data` is a Document. Without one it is a message that
# consists of text alone, which is parsed when it is read.
texts = sa.Table(
    "history_texts",
    metadata,
    sa.Column("id", _ID, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.LargeBinary),
    sa.Column("data", sa.LargeBinary, nullable=False),
)
# The digests under which the message with the key `id` has been corrected.
links = sa.Table(
    "history_links",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("digest", sa.LargeBinary, primary_key=True),
)
# Rows by the hour since the epoch. `login` is "" for mail that was not authenticated.
counts = sa.Table(
    "history_counts",
    metadata,
    sa.Column("hour", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("verdict", sa.Text, primary_key=True),
    sa.Column("login", sa.Text, primary_key=True),
    sa.Column("row_count", sa.BigInteger, nullable=False),
    sa.Column("unwanted_count", sa.BigInteger, nullable=False),
)
# For history.max_size_mb. PostgreSQL's own figures do not fall when rows are deleted.
sizes = sa.Table(
    "history_sizes",
    metadata,
    sa.Column("slice", _ID, primary_key=True, autoincrement=False),
    sa.Column("row_bytes", sa.BigInteger, nullable=False),
    sa.Column("text_bytes", sa.BigInteger, nullable=False),
)
