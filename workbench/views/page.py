"""A trace and the view in one HTML file, which may not use the network."""

from html import escape
from pathlib import Path

from workbench.errors import WorkbenchError

# The icon keeps a browser from asking for one.
OFFLINE = """<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<link rel="icon" href="data:,">"""
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
{offline}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title} · TensorRT workbench</title>
<body style="margin: 0">
<div id="view" style="height: 100vh"></div>
<noscript>This page needs JavaScript.</noscript>
<script id="trace" type="text/plain">{packed}</script>
<script>{script}</script>
</html>
"""


def bundle(name: str) -> str:
    try:
        return (Path(__file__).parent / "bundles" / name).read_text(encoding="utf-8")
    except FileNotFoundError:
        raise WorkbenchError("The view is not built. Run `pip install -e .` in the checkout.") from None


def page(title: str, packed: str) -> str:
    """`packed` is from `Trace.to_base64`."""
    return _PAGE.format(offline=OFFLINE, title=escape(title), packed=escape(packed), script=bundle("page.js"))
