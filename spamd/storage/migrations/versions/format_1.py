"""Store format 1: one row for each sample."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    site = op.create_table(
        "site",
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("base", sa.BigInteger, nullable=False),
        sa.Column("held", sa.Boolean, nullable=False),
        sa.Column("refused", sa.BigInteger, nullable=False),
        sa.Column("dropped", sa.BigInteger, nullable=False),
    )
    op.execute(site.insert().values((1, secrets.token_hex(8), 0, 0, False, 0, 0)))
    serial_type = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite's rowid
    op.create_table(
        "samples",
        sa.Column("serial", serial_type, primary_key=True, autoincrement=False),
        sa.Column("identity", sa.LargeBinary, nullable=False),
        sa.Column("repeat", sa.Integer, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("trained_label", sa.Text),
        sa.Column("correction", sa.Boolean, nullable=False),
        sa.Column("learned", sa.Double, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("document", sa.LargeBinary, nullable=False),
    )
    op.create_index("samples_by_identity", "samples", ["identity", "repeat"], unique=True)
    op.create_index("samples_by_label", "samples", ["label", "size"])
    for name, columns, where in [
        ("samples_by_user", ["user_name", "learned"], sa.text("user_name IS NOT NULL")),
        ("corrections", ["serial", "learned"], sa.text("correction")),
    ]:
        op.create_index(name, "samples", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "forgettings",
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("oldest_serial", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("record", sa.Text, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.create_table(
            "model_files",
            sa.Column("number", sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column("data", sa.LargeBinary, nullable=False),
        )
        # Weights hardly compress, so the server need not try.
        op.execute("ALTER TABLE model_files ALTER data SET STORAGE EXTERNAL")
