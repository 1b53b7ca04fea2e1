from pathlib import Path

import click

from proxy.cli.options import DEFAULT_CONFIG, config_option, load_config


@click.command()
@config_option
def check(file: Path | None) -> None:
    """Validate a config without serving.

    Exits 2 on an error, naming the line and the cure.
    """
    config = load_config(file or DEFAULT_CONFIG)
    click.echo(f"{file or DEFAULT_CONFIG} is valid. It listens on {config.listen}.")
    for name, upstream in config.upstreams.items():
        click.echo(f"  {name}: {upstream.shown_url}, budget {config.budget_for(name) * 1000:g} ms")
    for notice in config.shadow_notices():
        click.echo(f"Shadow: {notice}")
    for warning in config.warnings():
        click.echo(f"Warning: {warning}", err=True)
