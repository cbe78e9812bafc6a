"""Judges entries until none is left. A worker claims one by creating its file, and then writes its result there."""

import json
import os
import re
import tempfile
import time
from collections import Counter


def work(folder, patterns, dtypes, limit, backends):
    import torch  # only here, so that the workers need not wait for their parent to import it

    from tests.conformance import suite

    torch.set_num_threads(1)
    os.environ["WORKBENCH_CACHE"] = tempfile.mkdtemp(dir=os.environ["WORKBENCH_CACHE"])
    gpu = torch.cuda.get_device_name() if "gpu" in backends else None
    for dtype in dtypes:
        for name in (name for pattern in patterns for name in filter(re.compile(pattern).fullmatch, suite.entries())):
            path = folder / f"{name}@{dtype}.json"
            record = {"entry": name, "dtype": dtype, "gpu": gpu, "torch": torch.__version__, "limit": limit}
            try:
                with path.open("x") as claim:
                    json.dump(record | {"worker": os.getpid()}, claim)
            except FileExistsError:
                continue
            start = time.monotonic()
            record |= _tally(suite.judge(suite.samples(name, dtype, limit), backends))
            path.write_text(json.dumps(record | {"seconds": round(time.monotonic() - start, 1)}))
            for fault in record["faults"]:
                print(f"{name} {dtype}: {fault}", flush=True)
            if gpu:
                torch.cuda.synchronize()  # after a kernel's fault this ends the worker, and a fresh one goes on


def _tally(samples):
    faults = [each for each in samples if each.verdict in ("failed", "wrong")]
    return {
        "verdicts": Counter(each.verdict for each in samples),
        "refusals": Counter(each.reason[:300] for each in samples if each.verdict == "refused").most_common(3),
        "faults": [f"{each.verdict} #{each.index} {each.text[:200]}: {each.reason[:400]}" for each in faults[:3]],
    }
