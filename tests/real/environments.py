from tests.support.outside import ROOT, missing


def environment(name):
    """The bin folder of an environment that `make test-real` installs."""
    folder = ROOT / f".venv-{name}" / "bin"
    return folder if folder.exists() else missing(f"run make test-real to install {name}")
