"""Write random secrets to the .env beside docker-compose.yml, unless it exists. Needs only Python."""

import os
import re
import secrets
from pathlib import Path

SECRET_NAMES = (
    "KEYBLOCK_TOKEN",
    "KEYBLOCK_READ_TOKEN",
    "REDIS_PASSWORD",
    "MINIO_ROOT_USER",
    "MINIO_ROOT_PASSWORD",
)


def main() -> None:
    path = Path(__file__).resolve().parent.parent / ".env"
    # Hexadecimal needs no quoting in a URL, a shell or this file.
    text = "".join(f"{name}={secrets.token_hex(20)}\n" for name in SECRET_NAMES)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        print(f"{path} is kept as it is.")
    else:
        with os.fdopen(descriptor, "w") as file:
            file.write(text)
        print(f"The secrets are in {path}. Sign in to the dashboard with its KEYBLOCK_TOKEN.")
    report_exported_secrets(path)


def report_exported_secrets(path: Path) -> None:
    """Print which value applies where a variable in the shell differs from the file."""
    text = path.read_text()
    for name in SECRET_NAMES:
        if name in os.environ and not re.search(
            rf"\b{name}=[\"']?{re.escape(os.environ[name])}(?![^\s\"'])", text
        ):
            if name.startswith("KEYBLOCK_"):
                print(f"The gateway takes {name} from {path}, and refuses the one exported in this shell.")
            else:
                print(f"The {name} exported in this shell overrides {path}; unset it to use the file's.")


if __name__ == "__main__":
    main()
