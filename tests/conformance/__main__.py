"""Runs PyTorch's OpInfo samples through the emulator and, with --gpu, through engines.

A run of everything writes docs/supported-ops.md.
"""

import argparse
import json
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
from pathlib import Path

from tests.conformance import results, worker


def main():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    parser.add_argument("entries", nargs="*", default=[".*"], help="regular expressions for their whole names")
    parser.add_argument("--dtypes", nargs="*", default=results.DTYPES, help="such as float32 int32 bfloat16")
    parser.add_argument("--samples", type=int, help="at most this many of each entry and dtype")
    parser.add_argument("--workers", type=int, default=max((os.cpu_count() or 1) // 2, 1))
    parser.add_argument("--results", type=Path, help="a folder that keeps results, so that a stopped run can go on")
    parser.add_argument("--gpu", action="store_true", help="run the engines too; without it they are only built")
    parser.add_argument("--no-build", action="store_true", help="use the emulator alone")
    parser.add_argument("--page", nargs="+", type=Path, help="run nothing, and write the page from these results")
    options = parser.parse_args()
    if options.page:
        return _write_page([record for folder in options.page for record in results.read(folder)])
    backends = ["emulator", *(["gpu"] if options.gpu else [] if options.no_build else ["build"])]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"WORKBENCH_CACHE": scratch, "TORCH_CPP_LOG_LEVEL": "ERROR"}
        folder = options.results or Path(scratch, "results")
        folder.mkdir(parents=True, exist_ok=True)
        for path in results.unfinished(folder):
            path.unlink()
        job = folder, options.entries, options.dtypes, options.samples, backends
        _work(options.workers, job)
        records = results.read(folder)
    print(results.summary(records))
    if options.entries == [".*"] and not options.samples and set(options.dtypes) == set(results.DTYPES):
        _write_page(records)
    return any(record["faults"] for record in records)


def _write_page(records):
    from tests.conformance import page

    page.PATH.write_text(page.text(records), encoding="utf-8")


def _work(count, job):
    """Starts a new worker whenever one crashes, and blames the entry that it was at."""
    folder, running = job[0], {}

    def start():
        process = multiprocessing.Process(target=worker.work, args=job, daemon=True)
        process.start()
        running[process.sentinel] = process, len(results.read(folder))

    for _ in range(count):
        start()
    while running:
        process, done_before = running.pop(multiprocessing.connection.wait(list(running))[0])
        process.join()
        for path, record in results.unfinished(folder).items():
            if record.get("worker") == process.pid:
                fault = {"verdicts": {"failed": 1}, "refusals": [], "faults": [f"crashed ({process.exitcode})"]}
                path.write_text(json.dumps(record | fault))
                print(f"{record['entry']} {record['dtype']}: crashed", flush=True)
        if process.exitcode:
            if len(results.read(folder)) == done_before:
                raise SystemExit("A worker could not start.")
            start()


if __name__ == "__main__":
    sys.exit(main())
