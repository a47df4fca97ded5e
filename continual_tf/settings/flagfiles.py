"""The one reader of flagfiles, the user's and the packaged ones."""

import re
from pathlib import Path

from continual_tf.errors import UserError

# A flag, then a quoted value or a bare one, then a comment. A bare value may hold a # that has no space before it.
_LINE = re.compile(r"""--?(\w+)(?:(?:\s*=\s*?|\s+)(?:\s*"([^"]*)"|\s*'([^']*)'|(?!\s*#\s)(.*?)))??(?:\s+#(?:\s.*)?)?""")


def read_flagfile(path: Path, parents: tuple[Path, ...] = ()) -> list[str]:
    """One flag a line, as absl has it; also with a byte-order mark, quotes, or a space for the `=`."""
    if not path.is_file():
        raise UserError(f"The flagfile '{path}' does not exist.")
    if path.resolve() in parents:
        raise UserError(f"The flagfile {path} includes itself.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeError:
        raise UserError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
    flags = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", "//")):
            continue
        found = _LINE.fullmatch(line)
        if not found or re.search(r"(^|\s)--\w", found[4] or ""):
            raise UserError(f"{path}, line {number}: expected one --flag=value, not {line[:60]!r}.")
        name, double, single, bare = found.groups()
        value = next((each for each in (double, single, bare and bare.strip()) if each is not None), None)
        if name == "flagfile":
            flags += read_flagfile(Path(value or "").expanduser(), (*parents, path.resolve()))
        else:
            flags.append(f"--{name}" if value is None else f"--{name}={value}")
    if not flags:
        raise UserError(f"The flagfile {path} holds no flags.")
    return flags
