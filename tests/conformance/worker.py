"""Judges entries until none is left. A worker claims one by creating its file, and then writes its result there."""

import json
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path

import torch

from tests.conformance import suite


def work(folder, pattern, dtypes, limit, build):
    torch.set_num_threads(1)
    backends = ["emulator", *(["gpu"] if torch.cuda.is_available() else ["build"] if build else [])]
    machine = torch.cuda.get_device_name() if "gpu" in backends else None
    for dtype in dtypes:
        for name in filter(re.compile(pattern).fullmatch, suite.entries()):
            path = Path(folder, f"{name}@{dtype}.json")
            record = {"entry": name, "dtype": dtype, "gpu": machine, "torch": torch.__version__, "limit": limit}
            try:
                with path.open("x") as claim:
                    json.dump(record | {"worker": os.getpid()}, claim)
            except FileExistsError:
                continue
            start = time.monotonic()
            judged = suite.run(name, dtype, backends, limit)
            faults = [each for each in judged if each.verdict in ("failed", "wrong")]
            record |= {
                "verdicts": Counter(each.verdict for each in judged),
                "refusals": Counter(each.reason[:300] for each in judged if each.verdict == "refused").most_common(3),
                "faults": [
                    f"{each.verdict} #{each.index} {each.text[:200]}: {each.reason[:400]}" for each in faults[:3]
                ],
                "seconds": round(time.monotonic() - start, 1),
            }
            path.write_text(json.dumps(record))
            if machine:
                torch.cuda.synchronize()  # after a kernel's fault this ends the worker, and a fresh one goes on


if __name__ == "__main__":
    work(**json.loads(sys.argv[1]))
