"""Models to try, and whose key goes with each."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from proxy.config.settings import ONLY_UPSTREAM, Config, secret
from proxy.formats import FORMATS
from proxy.problems import BadInput
from proxy.prompt.composer import Composer

DEFAULT_API = "chat"
COMPOSERS: dict[str, Composer] = {name: each.composer for name, each in FORMATS.items() if each.composer}


class Target(NamedTuple):
    upstream: str
    model: str
    name: str
    fields: dict[str, Any]  # from --set
    api: str = DEFAULT_API

    @property
    def label(self) -> str:
        settings = ", ".join(f"{key}={msgspec.json.encode(value).decode()}" for key, value in self.fields.items())
        return f"{self.name} ({settings})" if settings else self.name


def parse_targets(
    names: Sequence[str], config: Config, settings: Sequence[str], apis: Sequence[str], *, models_only: bool
) -> list[Target]:
    """Each of `apis` is NAME or TARGET=NAME. A target that is given several becomes one target for each."""
    named: dict[str, list[Target]] = {}  # by each name that --set may use
    targets, apis_of = list[Target](), _apis(apis, names)
    for name in names:
        upstream, _, model = (ONLY_UPSTREAM, "", name) if models_only else name.partition(":")
        if upstream not in config.upstreams or not model:
            known = ", ".join(config.upstreams)
            raise BadInput(
                f"{name} is not UPSTREAM:MODEL with an upstream of the config ({known}); or add --upstream URL"
            )
        if name in named:
            raise BadInput(f"{name} is named twice")
        spoken = apis_of.get(name) or apis_of.get("") or [DEFAULT_API]
        own = [Target(upstream, model, f"{name} via {api}" if spoken[1:] else name, {}, api) for api in spoken]
        named |= {name: own} | {target.name: [target] for target in own}
        targets += own
    # A target's own setting wins over one for all.
    for owner, field, value in sorted(map(_setting, settings), key=lambda setting: len(setting[0])):
        if owner and owner not in named:
            raise BadInput(f"--set names {owner}, which is not one of the targets: {', '.join(named)}")
        for target in named[owner] if owner else targets:
            target.fields[field] = value
    return targets


def _apis(choices: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """By target, and under "" for the rest."""
    apis: dict[str, list[str]] = {}
    for owner, _, api in dict.fromkeys(choice.rpartition("=") for choice in choices):
        if api not in COMPOSERS:
            raise BadInput(f"--api {api}: the formats that can be probed are {', '.join(COMPOSERS)}")
        if owner and owner not in names:
            raise BadInput(f"--api names {owner}, which is not one of the targets: {', '.join(names)}")
        apis.setdefault(owner, []).append(api)
    return apis


def _setting(text: str) -> tuple[str, str, Any]:
    left, equals, written = text.partition("=")
    owner, _, field = left.rpartition(":")
    if not equals or not field:
        raise BadInput(f"--set {text}: write [TARGET:]FIELD=VALUE, such as reasoning_effort=low")
    try:
        return owner, field, msgspec.json.decode(written)
    except (msgspec.DecodeError, ValueError):
        if written.lstrip().startswith(("{", "[")):
            raise BadInput(f"--set {field}: the value is not valid JSON") from None
        return owner, field, written


def with_keys(config: Config, targets: Sequence[Target], variables: Sequence[str]) -> Config:
    """Each of `variables` is NAME or UPSTREAM=NAME. A key is never offered to more than one upstream."""
    upstreams = {
        target.upstream: replace(config.upstreams[target.upstream], backup=None, shadow=None) for target in targets
    }
    for entry in variables:
        owner, _, variable = entry.rpartition("=")
        if not owner and len(upstreams) > 1:
            raise BadInput("the targets are on several upstreams; say whose key it is: --api-key-env UPSTREAM=NAME")
        if (owner := owner or next(iter(upstreams))) not in upstreams:
            raise BadInput(f"--api-key-env must name one of the targets' upstreams: {', '.join(upstreams)}")
        try:
            upstreams[owner] = replace(upstreams[owner], api_key=secret(os.environ.get(variable, "")))
        except ValueError:
            shown = variable if variable.isupper() and variable.isidentifier() else "that variable"  # it may be a key
            raise BadInput(f"--api-key-env: {shown} is unset or holds no key; give the variable's name") from None
    return replace(config, upstreams=upstreams, capture=None)
