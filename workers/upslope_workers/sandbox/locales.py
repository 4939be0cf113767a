"""The owner's time zone and locale: noting them on the owner's machine, and giving them to sandboxes on any."""

import ctypes
import os
import re
import zoneinfo
from collections.abc import Mapping
from pathlib import Path

from upslope_evidence.errors import InputError
from upslope_evidence.records import Locale

LOCALTIME = Path("/etc/localtime")
_VARIABLE = re.compile(r"LANG|LANGUAGE|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)")
_ENGLISH = re.compile(r"en_US\.utf-?8", re.IGNORECASE)
_LC_CTYPE_MASK = 1
_libc = ctypes.CDLL(None)
_libc.newlocale.restype = ctypes.c_void_p


def own_locale() -> Locale:
    variables = {name: value for name, value in os.environ.items() if value and _VARIABLE.fullmatch(name)}
    variables["TZ"] = _own_zone()
    installed = {value for name, value in variables.items() if _is_installed(name, value)}
    return Locale(variables=variables, installed=tuple(sorted(installed)))


def locale_variables(locale: Locale, overrides: Mapping[str, str]) -> dict[str, str]:
    """Raises InputError if this machine lacks what the owner's has, since programs would quietly do without it.

    Few servers have American English, which most desktops use. There, C.UTF-8 stands in for it.
    """
    variables = {}
    for name, value in locale.variables.items():
        if value not in locale.installed or _is_installed(name, value):
            variables[name] = value
        elif _ENGLISH.fullmatch(value) or name in overrides:
            variables[name] = overrides.get(name, "C.UTF-8")
        elif name != "LANGUAGE":
            advice = "Install tzdata" if name == "TZ" else f"Install that locale (locale-gen {value})"
            raise InputError(
                f"The run began with {name}={value}, which this machine lacks. {advice}, or start a run with another "
                f"{name} in run.env.",
                key="run.env",
            )
    return variables


def _own_zone() -> str:
    """A name or a rule, which means the same on every machine. A path does not."""
    zone = os.environ.get("TZ", str(LOCALTIME)).removeprefix(":")
    if not zone.startswith("/"):
        return zone or "UTC"
    if not Path(zone).is_file():
        return "UTC"
    content = Path(zone).read_bytes()
    # In a container, the host's file is often mounted over the one that the link leads to.
    name = str(Path(zone).resolve()).rpartition("/zoneinfo/")[2]
    rule = content.rstrip(b"\n").rpartition(b"\n")[2].decode(errors="replace")
    if rule == "UTC0":
        return "UTC"
    if not name.startswith("/") and not name.endswith("UTC"):
        return name
    names = sorted(zoneinfo.available_timezones() - {"localtime"})
    return next((each for each in names if (file := _zone_file(each)) and file.read_bytes() == content), rule)


def _zone_file(name: str) -> Path | None:
    return next(filter(os.path.isfile, (Path(folder, name) for folder in zoneinfo.TZPATH)), None)


def _is_installed(variable: str, value: str) -> bool:
    if variable == "TZ":
        return value != "UTC" and _zone_file(value) is not None
    handle = _libc.newlocale(_LC_CTYPE_MASK, os.fsencode(value), None)
    if handle:
        _libc.freelocale(ctypes.c_void_p(handle))
    return bool(handle)
