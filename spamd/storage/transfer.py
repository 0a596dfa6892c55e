"""Copies a whole store into another database."""

from spamd.errors import UserError
from spamd.storage import model_registry, schema
from spamd.storage.store import PAGE_SIZE, Store


def copy_store(source: Store, target: Store) -> None:
    """Copy all or nothing. The copy has the same site id, so no host's model changes."""
    if not source.read_metadata().revision:
        raise UserError(f"{source.database.name} holds nothing to copy")
    with source.write() as source_metadata, target.write() as target_metadata:
        if target_metadata.revision:
            raise UserError(f"{target.database.name} already holds a site; use an empty database")
        vars(target_metadata).update(vars(source_metadata))
        for table in schema.metadata.sorted_tables:
            if table not in (schema.site, schema.model_files):
                with source.database.use_connection() as connection:
                    for page in connection.execute(table.select()).partitions(PAGE_SIZE):
                        rows = [row._asdict() for row in page]
                        target.database.execute_many(table.insert(), rows)
        for version in model_registry.list_versions(source):
            target.database.write_model(version.number, source.database.read_model(version.number))
