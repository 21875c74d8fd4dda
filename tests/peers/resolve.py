"""Prints where Python takes each spelling in a JSON file. It works as resolve.mjs does."""

import contextlib
import json
import ntpath
import nturl2path
import posixpath
import socket
import sys
from pathlib import Path
from urllib.parse import unquote, urljoin, urlparse, urlsplit

FILE, FOLDER = sys.argv[1:]
DEFAULT_PORTS = {"http": 80, "https": 443}


def on_posix(path):
    resolved = posixpath.normpath(posixpath.join(FOLDER, path))
    # normpath keeps two leading slashes, which Linux and macOS take for one.
    return ["posix", "/" + resolved.lstrip("/")]


def on_windows(path):
    resolved = ntpath.normpath(ntpath.join(f"C:{FOLDER}", path))
    if resolved.startswith("\\" * 3):
        raise ValueError("a share with no host is no place")
    return ["windows", resolved]


def on_the_web(url):
    if not url.hostname:
        raise ValueError("no host")
    host = url.hostname.encode("idna").decode().removesuffix(".")
    # This only reads a number, as the system's resolver would. It looks nothing up.
    with contextlib.suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))
    port = "" if url.port in (None, DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
    path = on_posix("/" + unquote(url.path))[1]
    return ["web", f"{url.scheme}://{host}{port}{path}"]


def file_path(text):
    url = urlsplit(text)
    if url.scheme != "file":
        raise ValueError("not a file")
    return url.path


RESOLVERS = [
    on_posix,
    on_windows,
    lambda text: on_posix(unquote(text)),
    lambda text: on_windows(unquote(text)),
    lambda text: on_posix(unquote(file_path(text))),
    lambda text: on_windows(nturl2path.url2pathname(file_path(text))),
    lambda text: on_the_web(urlsplit(text)),
    lambda text: on_the_web(urlparse(text)),
    lambda text: on_the_web(urlsplit(urljoin("https://base.example/", text))),
]


def places(text):
    found = []
    for resolve in RESOLVERS:
        with contextlib.suppress(ValueError, OSError, IndexError):
            found.append(resolve(text))
    return found


spellings = json.loads(Path(FILE).read_text(encoding="utf-8"))
print(json.dumps([places(text) for text in spellings]))
