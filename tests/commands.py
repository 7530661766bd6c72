"""Running the `keyblock` command as a user does."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("keyblock")


def _restore_sigint():
    """A shell's background job ignores SIGINT, and its child processes would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@dataclass(frozen=True)
class Command:
    """Runs the command with the variables in `settings`, and no inherited `KEYBLOCK_*` variable."""

    settings: dict
    program: Path = PROGRAM

    @property
    def env(self):
        return {k: v for k, v in os.environ.items() if not k.startswith("KEYBLOCK_")} | self.settings

    def start(self, *args, **options):
        return subprocess.Popen(
            [self.program, *map(str, args)],
            env=self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **{"stdin": subprocess.DEVNULL, "preexec_fn": _restore_sigint} | options,
        )

    def __call__(self, *args, **options):
        """Run a command that must succeed, and return its standard output."""
        process = self.start(*args, **options)
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        return output

    def run_json(self, *args):
        return json.loads(self(*args, "--json"))

    def run_failing(self, *args):
        """Run a command that must fail, and return the single line of its standard error."""
        process = self.start(*args)
        output, errors = process.communicate()
        assert process.returncode != 0
        assert output == ""
        [line] = errors.splitlines()
        return line
