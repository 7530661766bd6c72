"""The top-level command group: the sections of `--help`, the shared options, and commands from entry points."""

from typing import Any

import typer
from typer.core import TyperGroup

_ENTRY_POINT_GROUP = "keyblock.commands"
_SHARED_OPTIONS = ("data", "server")
_SECTIONS = {
    "Add and search": "add search complexity batch",
    "Manage images": "images fields duplicates remove",
    "Manage collections": "list info create delete train encoder",
    "Measure quality": "evaluate calibrate experiment",
    "Back up and maintain": "export import check purge tidy",
    "Run servers and jobs": "serve worker workers jobs job warm",
}


class CommandGroup(TyperGroup):
    """Loads entry points only for `--help` and unknown names, so that built-in commands import no service."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in self.commands:
            self._load_entry_points()
        if command := super().get_command(ctx, cmd_name):
            shared_options = [option for option in self.params if option.name in _SHARED_OPTIONS]
            for target in [command, *getattr(command, "commands", {}).values()]:
                target.params += [option for option in shared_options if option not in target.params]
        return command

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for names in self._group_commands().values() for name in names]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, names in self._group_commands().items():
            with formatter.section(title):
                formatter.write_dl(
                    [(n.ljust(width), self.commands[n].get_short_help_str(100)) for n in names]
                )
        with formatter.section("Options"):
            formatter.write_dl([option.get_help_record(ctx) for option in self.get_params(ctx)])

    def _group_commands(self) -> dict[str, list[str]]:
        self._load_entry_points()
        remaining = dict(self.commands)
        sections = {
            title: [name for name in names.split() if remaining.pop(name, None)]
            for title, names in _SECTIONS.items()
        }
        return sections | ({"Other commands": list(remaining)} if remaining else {})

    def _load_entry_points(self) -> None:
        from importlib.metadata import entry_points

        for entry_point in entry_points(group=_ENTRY_POINT_GROUP):
            if entry_point.name not in self.commands:
                single_command_app = typer.Typer(add_completion=False, rich_markup_mode=None)
                single_command_app.command(entry_point.name)(entry_point.load())
                self.add_command(typer.main.get_command(single_command_app))
