"""The commands, in the order of the job, and how their errors are shown."""

import atexit
import gc
import io
import os
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from lookonce.cli import demo, experiment_commands, model_commands, multi_commands, query_commands, store_commands


class _QuickGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Even an unused --help is checked through pydantic, whose import doubles the wait for a command's help."""
        self.add_help_option = not args or args[0].startswith("-")
        try:
            return super().parse_args(ctx, args)
        finally:
            self.add_help_option = True


app = typer.Typer(
    cls=_QuickGroup,
    help="Look at each image once, then train visual question answering on the cache. Start with: lookonce demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(store_commands.download)
app.command()(store_commands.precompute)
app.command("import")(store_commands.import_features)
app.command()(store_commands.export)
app.command()(store_commands.verify)
app.command()(store_commands.remove)
app.command()(query_commands.status)
app.command()(query_commands.show)
app.command()(query_commands.search)
app.command()(model_commands.prompts)
app.command()(model_commands.train)
app.command()(model_commands.predict)
app.command()(model_commands.score)
app.command()(model_commands.ask)
app.command()(experiment_commands.sweep)
app.command()(experiment_commands.report)
multi = typer.Typer(
    cls=_QuickGroup,
    help="Questions that come with several images: pick the right one, then answer.",
    no_args_is_help=True,
)
for name in ("build", "train", "predict", "score", "sweep"):
    multi.command()(getattr(multi_commands, name))
app.add_typer(multi, name="multi")


def _skip_last_collection() -> None:
    """It takes a fifth of a query's time. With torch it is kept, or Triton would report its objects as leaked."""
    if "torch" not in sys.modules:
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("LANCEDB_LOG", "error")
    # Importing the libraries makes many objects and little garbage.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack the characters of users' text
    try:
        app(arguments, prog_name="lookonce")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}. Saved work is safe: mend this and repeat the command.")
    except Exception as error:
        from lookonce.store.errors import LookonceError

        if not isinstance(error, LookonceError):
            raise
        sys.exit(f"Error: {error}")
