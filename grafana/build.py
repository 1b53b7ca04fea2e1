"""Each dashboard as the JSON that Grafana imports."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from grafana.models import models
from grafana.overview import overview
from grafana.proxy_health import proxy_health

FOLDER = Path(__file__).with_name("dashboards")


def rendered() -> dict[str, str]:
    boards = {"overview": overview(), "models": models(), "proxy": proxy_health()}
    encoder = JSONEncoder(sort_keys=True, indent=1)
    return {f"{name}.json": encoder.encode(board) + "\n" for name, board in boards.items()}
