"""Start the daemon: validate the config, open the listeners, load the model and supervise."""

import contextlib
import functools
import logging
import resource
from collections.abc import Callable

from spamd.config.load import ConfigSource
from spamd.config.schema import CURRENT_MODEL, Config
from spamd.daemon import listeners, preflight, systemd
from spamd.daemon.alias_watcher import AliasWatcher
from spamd.daemon.log import LogHandler
from spamd.daemon.supervisor import FIRST_WORKER_SLOT, Supervisor
from spamd.daemon.watcher import ModelWatcher
from spamd.delivery import maildir
from spamd.errors import UserError
from spamd.features.zones import extract_sections
from spamd.message.document import Document
from spamd.metrics import LOG_LINES_DROPPED, Metrics
from spamd.model.errors import ModelError
from spamd.storage.state_directory import create_state_directory
from spamd.training.service import TrainingService

_PRELOADING_MESSAGE = b"Content-Type: text/html\n\n<p style='color:red'>caf\xe9 cr\xe8me</p>"

log = logging.getLogger("spamd")


def serve(
    source: ConfigSource, format_banner: Callable[[Config, list[listeners.Listener]], str]
) -> None:
    """Run until SIGTERM. Once ready, print the result of `format_banner` on standard output."""
    inherited, overrides = listeners.assign_sockets(systemd.get_inherited_sockets(), source.load())
    source = source.with_flags(overrides)
    config = source.load()
    _prepare_config(config)
    alias_watcher = AliasWatcher(config.users.aliases)

    metrics = Metrics(slot_count=FIRST_WORKER_SLOT + config.workers)
    metrics.add(LOG_LINES_DROPPED, amount=0)
    log_handler = LogHandler(config.log_format, metrics)
    log_handler.install()
    # A client may need three descriptors: its socket, a spool file and a next-hop connection.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with listeners.open_listeners(config, inherited) as active_listeners:
        watcher = _create_model_watcher(config, metrics)
        # This loads the HTML, CSS and charset libraries once, for all processes to share.
        extract_sections(Document.parse(_PRELOADING_MESSAGE))

        def report_ready() -> None:
            for listener in active_listeners:
                address = listeners.get_socket_address(listener.socket)
                log.info("%s listens on %s", listener.protocol, address)
            suffix = f" and next hop {config.next_hop}" if config.next_hop else ""
            log.info("ready, with state in %s%s", config.state, suffix)
            log_handler.writer.write(1, format_banner(config, active_listeners))

        reload_config = functools.partial(_reload_config, source)
        supervisor = Supervisor(
            config, reload_config, active_listeners, watcher, alias_watcher, metrics, log_handler
        )
        supervisor.run(report_ready)


def _prepare_config(config: Config) -> None:
    """Run the preflight checks, and create the state directory and a Maildir next hop."""
    preflight.check_config(config)
    create_state_directory(config.state)
    preflight.check_writable("spool" if config.spool else "state", config.spool or config.state)
    if config.next_hop and config.next_hop.directory:
        maildir.create_maildir(config.next_hop.directory)


def _create_model_watcher(config: Config, metrics: Metrics) -> ModelWatcher:
    path = config.state / CURRENT_MODEL
    if not path.exists():
        # A store with no model file, as after a restore, must not start on the starter model. If
        # the store is unavailable, the learner reports that and publishes the model later.
        with contextlib.suppress(UserError, ModelError, OSError):
            _restore_model(config)
    try:
        return ModelWatcher(path, metrics)
    except ModelError as error:
        log.error("model rejected: %s", error)
    try:
        _restore_model(config)
    except UserError as error:
        hint = "replace it with a valid model file, or remove it to serve the starter model"
        raise UserError(f"{path} is unusable, and {error}; {hint}") from None
    return ModelWatcher(path, metrics)


def _restore_model(config: Config) -> None:
    with TrainingService(config) as service:
        service.restore_model()
    log.info("restored the model from the store")


def _reload_config(source: ConfigSource, current_config: Config) -> Config:
    """Return the new config. Raise UserError if it is invalid or requires a restart."""
    config = source.load()
    old, new = _get_restart_only_settings(current_config), _get_restart_only_settings(config)
    if changed_keys := sorted(key for key in old | new if old.get(key) != new.get(key)):
        raise UserError(f"{', '.join(changed_keys)} cannot change in a reload; restart spamd")
    _prepare_config(config)
    return config


def _get_restart_only_settings(config: Config) -> dict[str, object]:
    sockets = {
        f"{protocol}.listen": (listener.listen, listener.socket_access)
        for protocol, listener in config.all_listeners.items()
    }
    return {"state": config.state, "store": config.store, "workers": config.workers, **sockets}
