"""Keeping a mirror's login out of the settings, which Snakemake copies into logs and reports."""

import json
import os
import re
from typing import Any
from urllib.parse import unquote

_VARIABLE = "FEDGC_LOGINS"
# A password may hold a slash, and a path after a port may hold an @.
_WITH_LOGIN = re.compile(r"(\w+://|)([^/:]*:(?!\d+/|//).*|[^/]*)@(.*)")


def hide_logins(config: Any) -> None:
    """Move the login of each base_url from the configuration to the jobs' environment."""
    if not isinstance(config, dict):
        return
    if found := _WITH_LOGIN.fullmatch(str(config.get("base_url"))):
        config["base_url"] = found[1] + found[3]
        os.environ[_VARIABLE] = json.dumps(_logins() | {config["base_url"].rstrip("/"): found[2]})
    for section in config.values():
        hide_logins(section)


def login_for(url: str) -> tuple[str, str] | None:
    """The user and the password."""
    bases = [base for base in _logins() if url.startswith(f"{base}/")]
    if not bases:
        return None
    user, _, password = _logins()[max(bases, key=len)].partition(":")
    return unquote(user), unquote(password)


def _logins() -> dict[str, str]:
    return json.loads(os.environ.get(_VARIABLE, "{}"))
