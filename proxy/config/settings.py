"""The settings, their defaults and the rules between them. `file` reads them from YAML."""

import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct
from yarl import URL

from proxy.config import units
from proxy.config.units import Address
from proxy.formats import FORMATS, KEY_HEADERS
from proxy.model.record import DEFAULT_STALL_AFTER, DEFAULT_TURN_BUDGET
from proxy.model.timing import DEFAULT_VOICE_BUDGET
from proxy.model.tools import DEFAULT_ENDING_TOOLS

ONLY_UPSTREAM = "default"  # the name that --upstream URL gives, whatever the provider

OWN_PATHS = frozenset({"v1", "metrics", "healthz", "readyz", "ui", "favicon.ico"})
# `probe` and `replay` pass over these, so that they run without the deployment's secrets.
ONLY_FOR_SERVING = "listen admin_listen client_keys allowed_hosts page_password records capture otlp history".split()
_PLAIN_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
PRIVATE_ADMIN = Address("127.0.0.1", 9464)

# Close enough that histogram_quantile is within 3.4% on log-normal latencies.
_EDGES_MS = """25 50 60 70 80 90 100 120 140 160 180 200 225 250 275 300 350 400 450 500 550 600 650 700 750
800 900 1000 1100 1200 1350 1500 1750 2000 2250 2500 3000 3500 4000 5000 6000 8000 10000 15000 30000 60000"""
DEFAULT_BUCKETS = tuple(int(edge) / 1000 for edge in _EDGES_MS.split())


class Conflict(ValueError):
    """Settings that cannot stand together. `path` leads to the one to change."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem)
        self.path = path


class DatabaseUrl(Struct, frozen=True):
    """However it is printed, it shows only the server and the database."""

    secret: str

    @property
    def is_unambiguous(self) -> bool:
        """Whether no part of its password can be taken for something else, which an error may quote."""
        return bool(re.fullmatch(r"[^/]+//([^@/?]*@)?[^@]*", self.secret))

    def __repr__(self) -> str:
        address, _, query = self.secret.partition("://")[2].partition("?")
        # With an @ after the ?, there is no telling which part is the password.
        return f"postgresql://{'...' if '@' in query else address.rpartition('@')[2].partition(' ')[0]}"


def is_database_url(text: str) -> bool:
    return bool(re.match(r"\s*postgres(ql)?(\+\w+)?:/", text, re.IGNORECASE))


def database_url(text: str) -> DatabaseUrl:
    if not text.strip().startswith(("postgresql://", "postgres://")) or not text.strip().isprintable():
        raise ValueError("must be a URL such as postgresql://USER:PASSWORD@HOST/DATABASE")
    return DatabaseUrl(text.strip())


def base_url(text: str) -> str:
    # The URL is never quoted back: it may hold a key.
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host or re.search(r"\s", text.strip()):
        raise ValueError("must be a URL such as https://api.openai.com/v1")
    if url.user or url.password:
        raise ValueError("must not hold a user or password: set api_key instead")
    path = url.raw_path.rstrip("/")
    for endpoint in (each.endpoint for each in FORMATS.values() if each.reader):
        if path.endswith(endpoint):
            raise ValueError(f"ends in {endpoint}: remove that part, since agents add it themselves")
    return f"{url.origin()}{path}" + (f"?{url.raw_query_string}" if url.raw_query_string else "")


def secret(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("must be a key: not empty, in ASCII, without spaces")
    return text.strip()


def key_header(text: str) -> str:
    if text.lower() not in KEY_HEADERS:
        raise ValueError(f"must be one of {', '.join(KEY_HEADERS)}")
    return text.lower()


def header_value(text: str) -> str:
    if not re.fullmatch(r"[ -~]+", text):
        raise ValueError("must be one line of ASCII")
    return text


def name(text: str) -> str:
    if not (0 < len(text) <= 128 and text.isprintable()):
        raise ValueError("must be 1 to 128 printable characters")
    return text


def shadow_name(text: str) -> str:
    if not re.fullmatch(_PLAIN_NAME, text):
        raise ValueError("goes into commands and links: use only letters, digits, '_', '.' and '-'")
    return text


def path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError("must be a path")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("names a home folder that does not exist") from None


def history_file(text: str) -> Path:
    if "://" in text:
        raise ValueError("must be a file; a postgresql:// URL goes in history.url")
    return path(text)


def switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on")


# Each kind of value carries its parser. Within a class, from Python 3.14, a field hides a parser of the same name.
Duration = Annotated[float, units.duration]
Size = Annotated[int, units.size]
Share = Annotated[float, units.share]
Dollars = Annotated[float, units.price]
Count = Annotated[int, units.count]
Whole = Annotated[int, units.whole]
Listen = Annotated[Address, units.address]
Secret = Annotated[str, secret]
Name = Annotated[str, name]
File = Annotated[Path, path]
BaseUrl = Annotated[str, base_url]


class Backup(Struct, frozen=True):
    upstream: Name | None = None
    model: Name | None = None
    after: Duration | None = None
    max_share: Share = 0.2
    set: dict[str, Any] = {}

    def __post_init__(self) -> None:
        for field in ("model", "stream"):
            if field in self.set:
                raise Conflict("cannot be set here; the backup streams, and has its own model key", "set", field)


class Shadow(Struct, frozen=True):
    name: Annotated[str, shadow_name]
    for_model: Name | None = None
    upstream: Name | None = None
    model: Name | None = None
    set: dict[str, Any] = {}
    share: Share = 0.1

    def __post_init__(self) -> None:
        for field in ("model", "stream"):
            if field in self.set:
                raise Conflict("cannot be set here; the shadow streams, and has its own model key", "set", field)


class Upstream(Struct, frozen=True):
    base_url: BaseUrl
    api_key: Secret | None = None
    api_key_header: Annotated[str, key_header] | None = None
    agent: Name | None = None
    budget: Duration | None = None
    backup: Backup | None = None
    warm_connections: Whole = 0
    turn_budget: Duration | None = None
    voice_budget: Duration | None = None
    shadow: Shadow | None = None

    def __post_init__(self) -> None:
        if self.warm_connections > 64:
            raise Conflict("must be at most 64", "warm_connections")

    @property
    def second_models(self) -> dict[str, Backup | Shadow]:
        """Those that are also sent its requests, by their keys in the config."""
        both: dict[str, Backup | Shadow | None] = {"backup": self.backup, "shadow": self.shadow}
        return {role: second for role, second in both.items() if second}

    @property
    def shown_url(self) -> str:
        """Without the query, which may hold a key."""
        return self.base_url.partition("?")[0]

    @property
    def base_path(self) -> str:
        return self.shown_url.partition(self.authority)[2]

    @property
    def authority(self) -> str:
        """The host, and the port if the URL names one."""
        return self.shown_url.split("/")[2]


class Price(Struct, frozen=True):
    """US dollars for a million tokens. `prices.py` says what stands in for a rate that is not given."""

    input: Dollars
    output: Dollars
    cached: Dollars | None = None
    cache_write: Dollars | None = None
    cache_write_1h: Dollars | None = None
    audio_input: Dollars | None = None
    audio_cached: Dollars | None = None
    audio_output: Dollars | None = None


class Timeouts(Struct, frozen=True):
    request: Duration = 30.0
    connect: Duration = 5.0
    idle: Duration = 600.0
    first_answer: Duration | None = None
    stall: Duration | None = None
    dead_peer: Duration = 20.0
    drain_delay: Annotated[float, units.delay] = 0.0
    drain: Annotated[float, units.delay] = 30.0


class Limits(Struct, frozen=True):
    request_bytes: Size = 32 * 2**20
    buffered_bytes: Size = 512 * 2**20
    in_flight: Count = 4096
    label_sets: Count = 50


class Capture(Struct, frozen=True):
    dir: File
    sample: Share = 1.0
    max_size: Size = 2**30
    max_age: Duration = 7 * 86400.0


class Otlp(Struct, frozen=True):
    endpoint: BaseUrl | None = None  # unset, the OTEL_EXPORTER_OTLP_* variables say
    headers: dict[str, Annotated[str, header_value]] = {}
    sample: Share = 1.0


class History(Struct, frozen=True):
    path: Annotated[Path, history_file] | None = None
    url: Annotated[DatabaseUrl, database_url] | None = None
    keep: Duration = 14 * 86400.0
    max_size: Size = 2 * 2**30

    def __post_init__(self) -> None:
        if self.path and self.url:
            raise Conflict("cannot be set together with path: keep one", "url")
        if self.max_size < 4 * 2**20:
            raise Conflict("must be at least 4MiB", "max_size")

    @property
    def place(self) -> Path | DatabaseUrl | None:
        """None if it is kept only in memory."""
        return self.path or self.url

    def kept_in(self, place: Path | DatabaseUrl | None) -> "History":
        if isinstance(place, DatabaseUrl):
            return History(None, place, self.keep, self.max_size)
        return History(place, None, self.keep, self.max_size) if place else self


class Storage(Struct, frozen=True):
    """The part of the config that says where calls are kept."""

    records: File | None = None
    capture: Capture | None = None
    history: History = History()


class Config(Struct, frozen=True):
    upstreams: dict[str, Upstream] = {}
    timings_only: Annotated[bool, switch] = False
    listen: Listen = Address("127.0.0.1", 8080)
    admin_listen: Listen | None = None
    client_keys: tuple[Secret, ...] = ()
    fingerprint_key: Secret | None = None
    allowed_hosts: tuple[Name, ...] = ()
    page_password: Secret | None = None
    repair: Annotated[bool, switch] = True
    budget: Duration = 0.7
    turn_budget: Duration = DEFAULT_TURN_BUDGET
    voice_budget: Duration = DEFAULT_VOICE_BUDGET
    stall_after: Duration = DEFAULT_STALL_AFTER
    ending_tools: tuple[Name, ...] = DEFAULT_ENDING_TOOLS
    phrase_min_chars: Whole = 0
    prices: dict[str, Price] = {}  # by UPSTREAM:MODEL
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()
    buckets: tuple[Duration, ...] | None = None
    records: File | None = None
    capture: Capture | None = None
    otlp: Otlp | None = None
    history: History = History()

    def __post_init__(self) -> None:
        if self.timings_only and self.upstreams:
            raise Conflict("takes no upstreams; without it, firstword still takes timings", "timings_only")
        if not (self.upstreams or self.timings_only):
            raise Conflict("name at least one upstream, with its base_url", "upstreams")
        for key, upstream in self.upstreams.items():
            if key in OWN_PATHS:
                raise Conflict("is one of the proxy's own paths: choose another name", "upstreams", key)
            if not re.fullmatch(_PLAIN_NAME, key):
                raise Conflict("goes into URLs: use only letters, digits, '_', '.' and '-'", "upstreams", key)
            for role, second in upstream.second_models.items():
                if (second.upstream or key) not in self.upstreams:
                    problem = f"is not an upstream: choose from {', '.join(self.upstreams)}"
                    raise Conflict(problem, "upstreams", key, role, "upstream")
        for target in self.prices:
            if not re.fullmatch(r"[^:\s]+:\S.*", target):  # a model's name may hold colons, and an upstream's may not
                raise Conflict("must be UPSTREAM:MODEL, such as openai:gpt-4.1", "prices", target)
        owners: dict[str, str] = {}
        for key, shadow in self.shadows.items():
            if (owner := owners.setdefault(shadow.name, key)) != key:
                raise Conflict(
                    f"is the name of {owner}'s shadow too: choose another", "upstreams", key, "shadow", "name"
                )
        edges = self.buckets
        if edges is not None and not (0 < len(edges) <= 100 and list(edges) == sorted(set(edges))):
            raise Conflict("must be 1 to 100 durations, in rising order", "buckets")

    @property
    def admin_address(self) -> Address | None:
        return self.admin_listen or (PRIVATE_ADMIN if self.client_keys else None)

    @property
    def shadows(self) -> dict[str, Shadow]:
        """By the upstream whose requests they copy."""
        return {key: upstream.shadow for key, upstream in self.upstreams.items() if upstream.shadow}

    def budget_for(self, upstream: str) -> float:
        return self.upstreams[upstream].budget or self.budget

    def turn_budget_for(self, upstream: str) -> float:
        return self.upstreams[upstream].turn_budget or self.turn_budget

    def voice_budget_for(self, upstream: str) -> float:
        own = self.upstreams[upstream].voice_budget if upstream in self.upstreams else None
        return own or self.voice_budget

    def check_for_serving(self) -> None:
        for key, upstream in self.upstreams.items():
            if upstream.api_key and not self.client_keys:
                problem = "without client_keys, anyone who reaches the proxy could spend it: set client_keys"
                raise Conflict(problem, "upstreams", key, "api_key")
        if self.otlp and not any(distributions(name="opentelemetry-exporter-otlp-proto-http")):
            raise Conflict("needs the extra `otlp`: in firstword's folder, run pip install '.[otlp]'", "otlp")
        if self.admin_address == self.listen and self.listen.port:
            raise Conflict("must differ from listen", "admin_listen")

    def warnings(self) -> list[str]:
        no_key = [
            f"{key}'s {role}, {other}, has no api_key. Agents' keys never go to another upstream, "
            "so it will be asked without one."
            for key, upstream in self.upstreams.items()
            for role, second in upstream.second_models.items()
            if (other := second.upstream or key) != key and not self.upstreams[other].api_key
        ]
        shared = [
            f"The shadow {shadow.name} asks the same provider as {users}, so it may use up their rate limit. "
            "It pauses for a minute after any 429 there. On a server of your own, callers may wait behind it."
            for key, shadow in self.shadows.items()
            if (users := self._who_shares(key, shadow))
        ]
        unused = [
            f"The price of {target} will not be used: the upstreams are {', '.join(self.upstreams) or 'none'}."
            for target in self.prices
            if target.partition(":")[0] not in self.upstreams
        ]
        return no_key + shared + unused

    def shadow_notices(self) -> list[str]:
        """What each shadow does, and where callers' words go because of it."""
        notices = []
        for key, shadow in self.shadows.items():
            own, other = self.upstreams[key], self.upstreams[shadow.upstream or key]
            calls = f"{shadow.share * 100:g}% of the calls to {key}" + (
                f":{shadow.for_model}" if shadow.for_model else ""
            )
            candidate = (shadow.upstream or key) + (f":{shadow.model}" if shadow.model else "")
            notice = f"{shadow.name} also sends {calls} to {candidate}, unheard."
            if other.shown_url != own.shown_url:
                notice += f" Callers' words will reach a second provider, {other.authority}."
            notices.append(notice)
        return notices

    def _who_shares(self, key: str, shadow: Shadow) -> str:
        users = {f"{key}'s real calls": key}
        for name, upstream in self.upstreams.items():
            if upstream.backup:
                users[f"{name}'s backup"] = upstream.backup.upstream or name
        url = self.upstreams[shadow.upstream or key].shown_url
        return " and ".join(user for user, name in users.items() if self.upstreams[name].shown_url == url)
