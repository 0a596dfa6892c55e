"""The fitted models that a site keeps. The one in use is the base of the served model."""

from typing import Literal

import msgspec
import sqlalchemy as sa

from spamd.errors import UserError
from spamd.model.holdout_metrics import HoldoutMetrics
from spamd.model.settings import ModelSettings
from spamd.storage.schema import forgettings, models, site
from spamd.storage.store import Store, StoreMetadata

type Cause = Literal["train", "refit", "rebuild", "import"]


class ModelVersion(msgspec.Struct, frozen=True, kw_only=True):
    """Stored as JSON, so the encoded field names must not change."""

    number: int = 0
    # The number of the base before it, to which a rollback returns.
    previous_number: int = msgspec.field(default=0, name="replaced")
    id: str
    created: float
    cause: Cause
    through: int  # it was fitted on the labels up to this serial...
    revision: int  # ...as they were at this revision
    samples: dict[str, int]  # by class, with every class that it has
    metrics: HoldoutMetrics | None = msgspec.field(name="figures")
    settings: ModelSettings


def list_versions(store: Store) -> list[ModelVersion]:
    """Return the kept versions, oldest first."""
    rows = store.query(sa.select(models.c.record).order_by(models.c.number))
    return [msgspec.json.decode(row.record, type=ModelVersion) for row in rows]


def get_base(store: Store) -> ModelVersion | None:
    rows = store.query(sa.select(models.c.record).join(site, models.c.number == site.c.base))
    return msgspec.json.decode(rows[0].record, type=ModelVersion) if rows else None


def is_stale(store: Store, version: ModelVersion) -> bool:
    """Return whether it may have been fitted on a label that has been withdrawn since."""
    query = forgettings.select().where(
        forgettings.c.revision > version.revision, forgettings.c.oldest_serial <= version.through
    )
    return version.cause != "import" and bool(store.query(query.limit(1)))


def add_version(
    store: Store, metadata: StoreMetadata, version: ModelVersion, data: bytes, max_count: int
) -> ModelVersion:
    """Make it the base, and drop the oldest. Call `delete_unused_data` once this is committed."""
    kept = list_versions(store)
    previous_number = metadata.base
    base = next((each for each in kept if each.number == metadata.base), None)
    if base and base.id == version.id:  # a rollback must lead to a model that differs
        kept.remove(base)
        previous_number = base.previous_number
        delete_versions(store, [base])
    kept.sort(key=lambda each: each.number == previous_number)
    delete_versions(store, kept[: -(max_count - 1)])

    metadata.base = number = metadata.advance_revision()
    version = msgspec.structs.replace(version, number=number, previous_number=previous_number)
    store.database.write_model(number, data)
    record = msgspec.json.encode(version).decode()
    store.database.execute(models.insert().values(number=number, record=record))
    oldest_revision = min(each.revision for each in [*kept, version])
    store.database.execute(forgettings.delete().where(forgettings.c.revision <= oldest_revision))
    return version


def delete_versions(store: Store, versions: list[ModelVersion]) -> None:
    numbers = [version.number for version in versions]
    store.database.execute(models.delete().where(models.c.number.in_(numbers)))


def delete_unused_data(store: Store) -> None:
    """Delete the data of models that are no longer kept."""
    with store.write():
        store.database.delete_models_except([version.number for version in list_versions(store)])


def find_version(store: Store, id_prefix: str | None) -> ModelVersion:
    """Return the version whose id starts with `id_prefix`, or else the one before the base."""
    kept = list_versions(store)
    if id_prefix is None:
        base = get_base(store)
        matches = [each for each in kept if base and each.number == base.previous_number]
        if not matches:
            raise UserError(
                "no earlier model is kept. To undo corrections, list them with `spamd samples` "
                "and remove them with `spamd forget`"
            )
    else:
        matches = [each for each in kept if each.id.startswith(id_prefix.lower())]
        if len({each.id for each in matches}) != 1:
            raise UserError(f"{id_prefix!r} does not name one kept model; see `spamd model list`")
    return matches[-1]
