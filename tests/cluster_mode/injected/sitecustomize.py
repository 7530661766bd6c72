"""Fault injection for every Python process that has this directory on PYTHONPATH.

`faults.FaultSwitches` enables a fault by creating a file in the directory that INJECTED_FAULTS names.
"""

import ctypes
import importlib.machinery
import os
import resource
import signal
import sys
import time
from pathlib import Path

SWITCH_DIRECTORY = Path(os.environ["INJECTED_FAULTS"])


def inject_decoder_faults(module):
    decode = module.decode_image

    def decode_with_faults(data, *arguments):
        if data.endswith(b"crash") and (SWITCH_DIRECTORY / "crash").exists():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), signal.SIGSEGV)
        if data.endswith(b"crash") and (SWITCH_DIRECTORY / "crash-worker").exists():
            os.killpg(int((SWITCH_DIRECTORY / "crash-worker").read_text()), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)  # An embedded step runs in a group of its own.
        if data.endswith(b"block") and (SWITCH_DIRECTORY / "hang").exists():
            (SWITCH_DIRECTORY / f"blocked-{os.getpid()}").touch()
            ctypes.PyDLL(None).pause()  # This holds the GIL, as a decoder in an endless loop may.
        if data.endswith(b"block") and (SWITCH_DIRECTORY / "block").exists():
            (SWITCH_DIRECTORY / f"blocked-{os.getpid()}").touch()
            while (SWITCH_DIRECTORY / "block").exists():
                time.sleep(0.02)
        return decode(data, *arguments)

    module.decode_image = decode_with_faults


def inject_duplicate_messages(module):
    send_task = module.Celery.send_task

    def send_task_twice(app, *arguments, **options):
        if (SWITCH_DIRECTORY / "duplicate").exists():
            (SWITCH_DIRECTORY / f"duplicated-{options['queue']}").touch()
            send_task(app, *arguments, **options)
        return send_task(app, *arguments, **options)

    module.Celery.send_task = send_task_twice


INJECTORS = {"keyblock.imaging.decode": inject_decoder_faults, "celery.app.base": inject_duplicate_messages}


class PatchingLoader(importlib.machinery.SourceFileLoader):
    """Patches modules on import, so that they are loaded in the product's own order."""

    @classmethod
    def find_spec(cls, name, path, target=None):
        if name not in INJECTORS:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        INJECTORS[module.__name__](module)


sys.meta_path.insert(0, PatchingLoader)
