"""Runs PyTorch's OpInfo samples through the emulator and, where there is a GPU, through engines."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.conformance import results


def main():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("entries", nargs="?", default=".*", help="a regular expression for their whole names")
    parser.add_argument("--dtypes", nargs="*", default=results.DTYPES, choices=results.DTYPES)
    parser.add_argument("--samples", type=int, help="at most this many of each entry and dtype")
    parser.add_argument("--workers", type=int, default=max((os.cpu_count() or 1) // 2, 1))
    parser.add_argument("--results", type=Path, help="a folder that keeps results, so that a stopped run can go on")
    parser.add_argument("--no-build", action="store_true", help="with no GPU, do not even build the engines")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.results or Path(scratch, "results")
        folder.mkdir(parents=True, exist_ok=True)
        for path in results.unfinished(folder):
            path.unlink()
        job = {"folder": str(folder), "pattern": options.entries, "dtypes": options.dtypes, "limit": options.samples}
        job["build"] = not options.no_build
        with ThreadPoolExecutor(options.workers) as pool:
            caches = [Path(scratch, str(worker)) for worker in range(options.workers)]
            list(pool.map(lambda cache: _keep_working(job, cache), caches))
        records = results.read(folder)
    print(results.summary(records))
    if options.entries == ".*" and not options.samples and set(options.dtypes) == set(results.DTYPES):
        from tests.conformance import page  # it loads PyTorch, which the workers need not wait for

        page.PATH.write_text(page.text(records), encoding="utf-8")
    return any(record["faults"] for record in records)


def _keep_working(job, cache):
    """Starts a new worker whenever one crashes, and blames the entry that it was at."""
    command = [sys.executable, "-m", "tests.conformance.worker", json.dumps(job)]
    environment = os.environ | {"WORKBENCH_CACHE": str(cache), "TORCH_CPP_LOG_LEVEL": "ERROR"}
    while (worker := subprocess.Popen(command, env=environment)).wait():
        if not any(Path(job["folder"]).iterdir()):
            raise SystemExit("A worker could not start.")
        for path, record in results.unfinished(Path(job["folder"])).items():
            if record.get("worker") == worker.pid:
                fault = {"verdicts": {"failed": 1}, "refusals": [], "faults": [f"crashed ({worker.returncode})"]}
                path.write_text(json.dumps(record | fault))


if __name__ == "__main__":
    sys.exit(main())
