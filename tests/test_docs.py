"""The manual against the code: its tables list all that there is and nothing else, and its links lead somewhere."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args, get_origin, get_type_hints
from urllib.parse import unquote, urlsplit

import click
import msgspec
import pytest
import yaml

from proxy.analysis.diagnosis.cause import CauseKind
from proxy.analysis.diagnosis.causes import CAUSES
from proxy.cli import main
from proxy.config.file import parse
from proxy.config.settings import Config
from proxy.formats import FORMATS
from proxy.model.enums import REQUEST_OUTCOMES, FindingCode, ShadowResult, Verdict
from proxy.model.marks import MARKS
from proxy.model.record import Record
from proxy.model.stages import STAGES
from proxy.model.timing import TurnTiming
from proxy.relay.posted_timing import Posted
from proxy.sinks.capture import Captured
from proxy.sinks.metrics import Metrics
from tests.released import surface
from tests.support.outside import ROOT
from tests.support.streams import REPLY

MOST_WORDS = 20_000
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "agent/README.md", *DOCS]


def prose(page: Path) -> str:
    """Without its code blocks, in which a comment looks like a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def links(page: Path) -> list[str]:
    without_code = re.sub(r"(`+).+?\1", "", prose(page))
    return re.findall(r"\]\(([^)\s]+)", without_code)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them. A heading that is repeated gets -1, -2 and so on."""
    headings = re.findall(r"^#+ +(.+)", re.sub(r"\]\([^)]*\)", "]", prose(page)), flags=re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_in_a_document_resolves(page):
    assert broken_links(page) == []


def test_a_document_with_broken_links_is_caught(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# The proxy's `lag`\n## Keys\n## Keys\n```\n# comment\n[code](gone.md)\n```\n"
        "[a](#the-proxys-lag) [b](a.md#keys-1) [c](https://example.com/gone) `[code](gone.md)`\n"
        "[`d`](gone.md) [e](#comment) [on two\nlines](a.md#keys-2)\n"
    )
    assert broken_links(page) == ["gone.md", "#comment", "a.md#keys-2"]


def test_every_document_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        page = waiting.pop()
        reached.add(page)
        targets = {(page.parent / urlsplit(link).path).resolve() for link in links(page)}
        waiting += [each for each in DOCS if each not in reached and (each in targets or each.parent in targets)]
    assert [page.name for page in DOCS if page not in reached] == []


def test_the_pages_that_other_files_name_exist():
    """Comments, messages, configs and dashboards name them by their path from the root."""
    search = ["grep", "-rIohE", "--exclude-dir=released", r"\bdocs/[a-z/-]+\.md(#[a-z-]+)?"]
    places = ["agent", "config.yaml", "deploy", "examples", "grafana", "proxy", "tests"]
    found = subprocess.run([*search, *places], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for url in map(urlsplit, set(found.split())):
        assert (ROOT / url.path).is_file()
        assert not url.fragment or url.fragment in anchors(ROOT / url.path)


def test_the_architecture_document_names_files_that_exist():
    """Its paths are under proxy/. A folder may also be one of the repository's own, such as tests/released/."""
    text = prose(ROOT / "docs/internals/architecture.md")
    files, folders = re.findall(r"`([\w/]+\.(?:py|html|js|css))`", text), re.findall(r"`([\w/]+/)`", text)
    assert files and folders
    assert [name for name in files if not (ROOT / "proxy" / name).is_file()] == []
    assert [name for name in folders if not ((ROOT / "proxy" / name).is_dir() or (ROOT / name).is_dir())] == []


def test_the_manual_is_short():
    words = {page.name: len(page.read_text(encoding="utf-8").split()) for page in DOCS}
    assert sum(words.values()) <= MOST_WORDS, words


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def rows(page, title):
    """Each row's cells, with its table's headings, in the tables whose first heading matches the pattern."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", prose(ROOT / f"docs/{page}.md"), flags=re.MULTILINE):
        headings, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        if re.fullmatch(title, headings[0]):
            found += [(headings, cells) for cells in body]
    return found


def listed(page, title):
    """The names in those tables' first column."""
    return sorted(name for _, cells in rows(page, title) for name in quoted(cells[0]))


def assert_agree(documented, in_the_code):
    documented, in_the_code = Counter(list(documented)), Counter(list(in_the_code))
    lacks, has_too_many = sorted(in_the_code - documented), sorted(documented - in_the_code)
    if lacks or has_too_many:
        pytest.fail(f"Add to the manual: {lacks}\nRemove from it: {has_too_many}")


def settings_of(struct, prefix=""):
    """Each setting's dotted name, its field, and the type that carries its parser."""
    kinds = get_type_hints(struct, include_extras=True)
    for field in msgspec.structs.fields(struct):
        name, kind = prefix + field.name, kinds[field.name]
        if type(None) in get_args(kind):
            kind = get_args(kind)[0]
        if get_origin(kind) is dict and hasattr(get_args(kind)[1], "__struct_fields__"):
            name, kind = f"{name}.NAME", get_args(kind)[1]
        if get_origin(kind) is not Annotated and hasattr(kind, "__struct_fields__"):
            yield from settings_of(kind, f"{name}.")
        else:
            yield name, field, kind


def default_of(field):
    if field.required:
        return "required"
    if field.default is msgspec.NODEFAULT:
        return field.default_factory() or "none"
    if field.default in (None, ()):
        return "none"
    return set(field.default) if type(field.default) is tuple else field.default


def value_in(cell, kind):
    """What the proxy would make of the default that the cell gives."""
    if not quoted(cell):
        return cell
    if get_origin(kind) is tuple:
        return set(quoted(cell))
    _, parser = get_args(kind)
    return parser(*quoted(cell))


def test_the_settings_and_their_defaults():
    documented = {}
    for headings, (names, default, _) in rows("reference/settings", "Setting.*"):
        for name in quoted(names):
            documented[".".join([*quoted(headings[0]), name])] = default
    settings = list(settings_of(Config))
    assert_agree(documented, (name for name, _, _ in settings))
    for name, field, kind in settings:
        assert value_in(documented[name], kind) == default_of(field), name


def test_the_commands_and_their_flags():
    context = click.Context(main)
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    assert_agree((usage.split()[0] for usage in listed("reference/commands", "Command")), commands)
    documented = {
        f"{command} {usage.split()[0]}"
        for headings, cells in rows("reference/commands", "Flag of .*")
        for command in quoted(headings[0])
        for usage in quoted(cells[0])
    }
    options = [(name, each) for name, command in commands.items() for each in command.params]
    flags = {f"{name} {flag}" for name, option in options for flag in option.opts if flag.startswith("--")}
    assert_agree(documented, flags)


async def test_the_metrics_and_their_labels(start, provider):
    # The relay's metrics show their labels only in a scrape, and some only after such requests as these.
    provider.always(*REPLY)
    rig = await start(upstreams={"main": {"base_url": provider.url, "backup": {"after": "30s"}}})
    await rig.ask()
    await rig.ask(path="/v1/embeddings")
    await rig.record()
    scraped = surface.metrics(await rig.page("/metrics"))
    labels = {name: {each for each in found if not each.startswith("TYPE")} - {"le"} for name, found in scraped.items()}
    # The recorder's say what they have before anything is observed.
    for collector, names in Metrics(Config(timings_only=True), os.getpid())._registry._collector_to_names.items():
        for name in set(names) & set(labels):
            labels[name] = set(getattr(collector, "_labelnames", ()))

    documented = {
        f"firstword_{name}": {*quoted(headings[1]), *quoted(cells[1])}
        for headings, cells in rows("reference/metrics", "Metric")
        for name in quoted(cells[0])
    }
    own = {name: each for name, each in labels.items() if "_process_" not in name}
    assert_agree(documented, own)
    assert documented == own


def test_the_alerts_and_their_severities():
    groups = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    alerts = {rule["alert"]: rule["labels"]["severity"] for group in groups for rule in group["rules"]}
    assert {quoted(name)[0]: severity for _, (name, severity, _) in rows("reference/metrics", "Alert")} == alerts


def test_the_stages_with_their_sources_and_allowances():
    documented = {
        name: (seen_in, allowance)
        for _, (names, seen_in, allowance, _) in rows("internals/rules", "Stage")
        for name in quoted(names)
    }
    assert set(documented) == set(STAGES)
    for stage, facts in STAGES.items():
        seen_in = "both" if len(facts.seen_in) == 2 else facts.seen_in.name.lower()
        assert documented[stage] == (seen_in, f"{facts.allowance_ms:.0f} ms" if facts.allowance_ms else ""), stage


NAMES = {
    ("reference/records", "Field"): Record.__struct_fields__,
    ("reference/records", "Key"): Posted.__struct_fields__,
    ("reference/records", "Field of a timing"): TurnTiming.__struct_fields__,
    ("reference/records", "Key of a capture"): Captured.__struct_fields__,
    ("reference/causes", "Code"): [code for code, cause in CAUSES.items() if cause.kind is CauseKind.DELAY],
    ("reference/causes", "Finding"): {
        *FindingCode,
        *(code for code in CAUSES if CAUSES[code].kind is not CauseKind.DELAY),
    },
    ("reference/providers", "`api`"): {each.name for each in FORMATS.values()},
    ("internals/rules", "Mark"): [mark.name for mark in MARKS],
    ("internals/rules", "Outcome"): REQUEST_OUTCOMES,
    ("internals/rules", "Verdict"): list(Verdict),
    ("internals/rules", "`shadow_result`"): set(ShadowResult) - {ShadowResult.SENT},
}


@pytest.mark.parametrize(("page", "title"), NAMES)
def test_a_table_lists_each_name_once_and_no_other(page, title):
    assert_agree(listed(page, title), map(str, NAMES[page, title]))


def test_the_required_keys_of_timings():
    documented = [quoted(key)[0] for _, (key, text) in rows("reference/records", "Key") if text.startswith("Required")]
    assert documented == [field.name for field in msgspec.structs.fields(Posted) if field.required]


def test_the_errors_and_messages_to_look_up_are_in_the_source():
    files = [*(ROOT / "proxy").rglob("*.py"), *(ROOT / "agent/firstword_agent").glob("*.py")]
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    codes = listed("reference/limits", "Status and code")
    messages = [text for text in listed("../agent/README", "Message") if not re.search(r"\d", text)]
    assert codes and messages
    assert [text for text in codes + messages if not re.search(rf"\b{re.escape(text)}\b", source)] == []


@pytest.mark.parametrize("name", ["production", "choose-a-model"])
def test_a_config_in_the_guide_is_valid(name, monkeypatch):
    page = (ROOT / f"docs/guide/{name}.md").read_text(encoding="utf-8")
    (config,) = re.findall(r"```yaml\n(.*?)```", page, flags=re.DOTALL)
    for variable in re.findall(r"\$\{(\w+)\}", config):
        monkeypatch.setenv(variable, "a-long-enough-secret")
    assert parse(config.encode(), "config.yaml").warnings() == []
