"""Gives a reader its inputs in a child process, which the kernel ends if one takes too much time."""

import faulthandler
import mmap
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import zoneinfo
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

CPU_SECONDS = 10
WAITING_SECONDS = 200
MEMORY_MIB = 512
_CODE = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[2]), *zoneinfo.TZPATH)
_TRIED, _ACCEPTED, _CPU_MILLISECONDS = range(3)


@dataclass
class Outcome:
    tried: int = 0
    accepted: int = 0
    findings: dict = field(default_factory=dict)
    """For each place of failure, the shortest input that fails there, and its traceback."""


def _confine(folder):
    """A spoilt input can name any path or address. Outside its folder and the code, it finds nothing."""
    allowed = tuple(os.path.realpath(each) + "/" for each in (folder, *_CODE))

    def hook(call, arguments):
        if call in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen"):
            raise AssertionError(f"a reader called {call}")
        is_read = call in ("open", "os.scandir", "os.listdir") and isinstance(
            arguments[0], str | bytes | Path
        )
        if is_read and not (os.path.realpath(os.fsdecode(arguments[0])) + "/").startswith(allowed):
            raise FileNotFoundError(2, "No such file or directory", arguments[0])

    sys.addaudithook(hook)


def _peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _work(kind, inputs, folder, counts, seconds):
    """Ends the process at the first finding, whose input and traceback it leaves in `folder`."""
    os.chdir(tempfile.mkdtemp(dir=folder))
    tempfile.tempdir = os.getcwd()
    with open(folder / "trace", "w") as trace, open(folder / "input", "wb", buffering=0) as current:
        try:
            reader, usual = kind(), _peak_mib()
            resource.setrlimit(resource.RLIMIT_AS, (4 * MEMORY_MIB << 20,) * 2)
            for each in (signal.SIGPROF, signal.SIGALRM):
                signal.signal(each, signal.SIG_DFL)
                faulthandler.register(each, trace, chain=True)
            _confine(folder)
            for data in inputs(reader, counts[_TRIED]):
                began = time.process_time()
                current.truncate(os.pwrite(current.fileno(), data, 0))
                counts[_TRIED] += 1
                signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
                signal.alarm(WAITING_SECONDS)
                accepted = reader.read(data)
                if _peak_mib() > usual + MEMORY_MIB:
                    raise MemoryError(f"it took more than {MEMORY_MIB} MiB")
                counts[_ACCEPTED] += accepted
                counts[_CPU_MILLISECONDS] += 1000 * (time.process_time() - began)
                if counts[_CPU_MILLISECONDS] > 1000 * seconds:
                    break
        except BaseException as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            cause = str(error).partition(":")[0][:80] if isinstance(error, AssertionError) else ""
            trace.write(f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno} {cause}\n")
            trace.write(traceback.format_exc(limit=-12).encode(errors="backslashreplace").decode()[-4000:])
            trace.flush()
            os._exit(1)
    os._exit(0)


def run(kind, inputs, seconds):
    """`inputs(reader, first)` gives them from the number `first` on. `seconds` is the CPU time for reading them."""
    counts, outcome = memoryview(mmap.mmap(-1, 24)).cast("d"), Outcome()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        while counts[_CPU_MILLISECONDS] <= 1000 * seconds:
            before, spent = counts[_TRIED], counts[_CPU_MILLISECONDS]
            if not (child := os.fork()):
                _work(kind, inputs, folder, counts, seconds)
            _, status, usage = os.wait4(child, 0)
            if not (code := os.waitstatus_to_exitcode(status)):
                break
            data, trace = (folder / "input").read_bytes(), (folder / "trace").read_text()
            if counts[_TRIED] == before:
                raise RuntimeError(f"the fuzzer itself failed: {trace}")
            counts[_CPU_MILLISECONDS] = spent + 1000 * (usage.ru_utime + usage.ru_stime)
            if code < 0:
                is_late = -code in (signal.SIGPROF, signal.SIGALRM)
                trace = f"{'It took too long' if is_late else signal.strsignal(-code)}\n{trace[:3000]}"
            place, _, trace = trace.partition("\n")
            if place not in outcome.findings or len(data) < len(outcome.findings[place][0]):
                outcome.findings[place] = data, trace
    outcome.tried, outcome.accepted = int(counts[_TRIED]), int(counts[_ACCEPTED])
    return outcome


def seeded(seed, most):
    """The same seed gives the same inputs."""
    return lambda reader, first: (
        reader.make(Random(f"{seed} {number}")) for number in range(int(first), most)
    )
