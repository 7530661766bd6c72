"""The `keyblock` command, which also prints the name of each kernel that is loaded, and by which thread."""

import threading

from keyblock import cli
from keyblock.kernels import Kernel

STARTUP_MARKER = "kernel at the start:"
REQUEST_MARKER = "kernel in a request:"


def main():
    compile_kernel = Kernel.compile

    def compile_and_log(kernel):
        marker = STARTUP_MARKER if threading.current_thread() is threading.main_thread() else REQUEST_MARKER
        print(marker, kernel.__module__, kernel.__name__, flush=True)
        return compile_kernel(kernel)

    Kernel.compile = compile_and_log
    cli.main()


if __name__ == "__main__":
    main()
