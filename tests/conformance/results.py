"""The records that workers leave, one file for each entry and dtype."""

import json
from collections import Counter

DTYPES = ("float32", "int64", "bool", "float16")
VERDICTS = ("right", "refused", "failed", "wrong")


def _files(folder):
    # A file is empty for a moment while a worker writes it.
    return {path: json.loads(path.read_text() or "{}") for path in sorted(folder.glob("*@*.json"))}


def read(folder):
    return [record for record in _files(folder).values() if "verdicts" in record]


def unfinished(folder):
    return {path: record for path, record in _files(folder).items() if "verdicts" not in record}


def passes(record):
    return set(record["verdicts"]) == {"right"}


def totals(records):
    """For each dtype: its entries with samples, those that pass on all of them, and the samples of each verdict."""
    rows = {}
    for dtype in dict.fromkeys([*DTYPES, *(record["dtype"] for record in records)]):
        if own := [record for record in records if record["dtype"] == dtype and record["verdicts"]]:
            verdicts = sum((Counter(record["verdicts"]) for record in own), Counter())
            rows[dtype] = [len(own), sum(map(passes, own)), *(verdicts[verdict] for verdict in VERDICTS)]
    return rows


def summary(records):
    lines = []
    for dtype, (entries, passing, *counts) in totals(records).items():
        samples = ", ".join(f"{count} {verdict}" for count, verdict in zip(counts, VERDICTS, strict=True))
        lines.append(f"{dtype}: {passing} of {entries} entries pass. Samples: {samples}.")
    return "\n".join(lines)
