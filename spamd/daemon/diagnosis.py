"""Diagnose an installation for `spamd check`. It modifies no state and sends no mail."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from spamd.config.schema import Config
from spamd.daemon import listeners, postfix_check, preflight
from spamd.delivery.factory import create_next_hop, probe_next_hop
from spamd.delivery.next_hop import NextHopError
from spamd.errors import UserError
from spamd.extensions import describe_slowdown
from spamd.filter import Filter
from spamd.model.errors import ModelError
from spamd.policy.aliases import read_aliases
from spamd.policy.recipients import list_host_domains
from spamd.training.service import TrainingService
from spamd.training.user_service import list_users

MIN_SAMPLE_COUNT = 200


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    text: str


def run_checks(config: Config) -> Iterator[tuple[str, Finding]]:
    checks: dict[str, Callable[[Config], Iterator[Finding]]] = {
        "config": _check_config,
        "kernel": _check_kernel,
        "state": _check_state,
        "model": _check_model,
        "samples": _check_samples,
        "users": _check_users,
        "listeners": _check_listeners,
        "next hop": _check_next_hop,
        "postfix": _check_postfix,
    }
    for subject, check in checks.items():
        try:
            for finding in check(config):
                yield subject, finding
        except UserError as error:
            yield subject, Finding("error", str(error))
        except OSError as error:
            hint = "grant access to the user that runs spamd, or run this check with sudo"
            yield subject, Finding("error", f"{error.filename}: {error.strerror}; {hint}")


def _check_config(config: Config) -> Iterator[Finding]:
    preflight.check_config(config)
    yield Finding("ok", "is valid")


def _check_kernel(config: Config) -> Iterator[Finding]:
    slowdown = describe_slowdown()
    yield Finding("warning", slowdown) if slowdown else Finding("ok", "is compiled")


def _find_existing_directory(directory: Path) -> Path:
    """Return directory if it exists, and otherwise its nearest existing ancestor."""
    return next(path for path in (directory, *directory.parents) if path.exists())


def _check_state(config: Config) -> Iterator[Finding]:
    preflight.check_writable("state", _find_existing_directory(config.state))
    if config.spool:
        preflight.check_writable("spool", config.spool)
    for path in config.state.glob("*"):
        if not os.access(path, os.R_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    yield Finding("ok", f"{config.state}{'' if config.state.exists() else ' will be created'}")


def _check_model(config: Config) -> Iterator[Finding]:
    try:
        model = Filter.for_site(config.state, config.model).model
    except ModelError as error:
        raise UserError(f"{error}; `spamd serve` restores it from the store, if it can") from None
    yield Finding("ok", f"{model.id}, with the classes {', '.join(model.classes)}")
    for name in config.actions.reject:
        if name not in model.classes:
            hint = f"expected one of {', '.join(model.classes)}"
            yield Finding("error", f"actions.reject: there is no class {name!r}; {hint}")
        elif model.uses_starter:
            yield Finding(
                "warning", "nothing is rejected until training replaces the starter model"
            )


def _check_samples(config: Config) -> Iterator[Finding]:
    with TrainingService(config) as service:
        counts = service.count_samples()
        if service.needs_recovery():
            hint = "`spamd serve` or `spamd train` refits it"
            yield Finding("error", f"the store's fitted model is missing or corrupt; {hint}")
    text = ", ".join(f"{count} {label}" for label, count in counts.items()) or "none"
    if len(counts) > 1 and min(counts.values()) >= MIN_SAMPLE_COUNT:
        yield Finding("ok", text)
    else:
        hint = f"provide {MIN_SAMPLE_COUNT} of each class with `spamd train ham=PATH spam=PATH`"
        yield Finding("warning", f"{text}: too few for full accuracy; {hint}")


def _check_users(config: Config) -> Iterator[Finding]:
    if path := config.users.aliases:
        yield Finding("ok", f"{path} has {len(read_aliases(path)):,} aliases")
    if config.users.domains is not None:
        return
    with TrainingService(config) as service:
        users = list_users(service)
    if names := [each.user for each in users if not ("@" in each.user or each.trusted)]:
        domains = ", ".join(list_host_domains()) + " and those in users.aliases" * bool(path)
        yield Finding(
            "warning",
            f"users with no domain ({len(names):,}, such as {names[0]!r}) match recipients only in "
            f"the domains {domains}; list your mail domains in users.domains",
        )


def _check_listeners(config: Config) -> Iterator[Finding]:
    for protocol, listener in config.all_listeners.items():
        for address in listener.listen:
            try:
                listeners.open_listener(protocol, listener, address).close()
            except UserError as error:
                is_in_use = getattr(error.__cause__, "errno", None) == errno.EADDRINUSE
                if is_in_use and TrainingService(config).has_learner():
                    yield Finding("ok", f"{protocol}: {address} is in use, and spamd is running")
                else:
                    yield Finding("error", str(error))
            else:
                yield Finding("ok", f"{protocol}: {address} is free")


def _check_next_hop(config: Config) -> Iterator[Finding]:
    if not config.next_hop or not (next_hop_client := create_next_hop(config)):
        return
    if config.next_hop.directory:
        preflight.check_writable("next_hop", _find_existing_directory(config.next_hop.directory))
    try:
        extensions = asyncio.run(probe_next_hop(next_hop_client))
    except NextHopError as error:
        hint = "start it, or set next_hop to the address that accepts filtered mail"
        raise UserError(f"{config.next_hop}: {error}; {hint}") from None
    yield Finding("ok", str(config.next_hop))
    if "8BITMIME" not in extensions:
        hint = "enable it there, or re-encoding may break DKIM signatures"
        yield Finding("warning", f"it does not advertise 8BITMIME; {hint}")


def _check_postfix(config: Config) -> Iterator[Finding]:
    try:
        for service in postfix_check.find_reinjection_services(config):
            if service.unsafe_milters:
                yield Finding("error", service.format_error())
            else:
                yield Finding("ok", f"{service.name} passes filtered mail to no signing milter")
    except postfix_check.PostconfError as error:
        yield Finding("warning", f"its milters were not checked: {error}")
