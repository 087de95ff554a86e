"""Real labelled sets, which live outside the repository in the folder that ANCHORBOX_TEST_DATA names."""

import os
import tarfile
import tempfile
from pathlib import Path

VARIABLE = "ANCHORBOX_TEST_DATA"


def root():
    return Path(os.environ[VARIABLE]) if os.environ.get(VARIABLE) else None


def unpacked(archive, into=None):
    """The folder inside an archive such as "images/bccd.tar.gz", unpacked on first use."""
    if (home := root()) is None:
        raise SystemExit(f"Set {VARIABLE} to the folder that holds data/ and golden/.")
    into = Path(into or Path(__file__).parents[1] / "runs" / "data")
    folder = into / Path(archive).name.partition(".")[0]
    if not folder.exists():
        into.mkdir(parents=True, exist_ok=True)
        with tarfile.open(home / "data" / archive) as tar, tempfile.TemporaryDirectory(dir=into) as scratch:
            tar.extractall(scratch, filter="data")
            (Path(scratch) / folder.name).rename(folder)
    return folder
