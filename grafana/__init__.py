"""The dashboards' source. `make dashboards` writes their JSON."""
