"""Prints $SECRET as Python's encoders write it, with a NUL after each spelling."""

import base64
import html
import json
import os
import shlex
import sys
from urllib.parse import quote, quote_plus

secret = os.environb[b"SECRET"].decode()
for spelling in [
    json.dumps(secret),
    json.dumps(json.dumps({"url": "?key=" + quote(secret)})),
    json.dumps(json.dumps(secret)),
    repr(secret),
    repr(secret.encode()),
    ascii(secret),
    quote(quote(secret, safe="")),
    quote_plus(secret),
    html.escape(secret),
    shlex.quote(secret),
    secret.encode().hex(),
    base64.encodebytes(b"-" * 40 + secret.encode() + b"-" * 40).decode(),
    base64.urlsafe_b64encode(secret.encode()).decode(),
]:
    sys.stdout.buffer.write(spelling.encode() + b"\0")
