"""Making traffic."""
