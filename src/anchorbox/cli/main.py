"""The `anchorbox` command. Each command imports what it needs when it runs, so `--help` stays quick."""

import io
import re
import sys
import warnings
from collections.abc import Callable, Sequence

from cyclopts import App, Parameter

from anchorbox.cli import anchors, detect, train, tune
from anchorbox.errors import AnchorboxError, AnchorboxWarning

_MOST_PIXELS = 1_000_000_000

app = App(
    name="anchorbox",
    help="The anchor-box engine for object detection.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
)
_COMMANDS: list[Callable[..., object]] = [
    train.demo,
    anchors.anchors,
    tune.audit,
    tune.fit,
    train.train,
    detect.eval_,
    detect.detect,
    detect.export,
]
for place, command in enumerate(_COMMANDS):
    app.command(command, sort_key=place)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status. A user's mistake gets one message and no traceback."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", AnchorboxWarning)
        warnings.showwarning = lambda message, *_, **__: _complain(f"Note: {message}")
        try:
            return app(arguments)
        except BrokenPipeError:
            sys.stdout = None
        except AnchorboxError as error:
            _complain(f"Error: {error}")
        except OSError as error:
            _complain(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
                raise  # torch has no class of its own for running out on a CPU.
            _complain("Error: out of memory. Use a smaller --size or --batch-size, or fewer anchors.")
    return 1


def _complain(message: str) -> None:
    from anchorbox.cli.output import note

    note(message)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the console cannot show must not stop a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = _MOST_PIXELS // 2  # Pillow refuses at twice this. Its own limit is below a phone's photos.
    sys.exit(run())
