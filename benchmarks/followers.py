"""Many ranks append to one run each second, on loopback, while a browser clicks through it.

python benchmarks/followers.py [FOLLOWERS SECONDS]

A follower here is a connection of its own that makes the appends of `upload --follow`.
"""

import asyncio
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from playwright.async_api import async_playwright
from synthesize import Job, synthesize

from tracediff.recorder.backports import zip_equal

APPENDED_BYTES = 100


async def follow(port: int, trace: bytes, waits: list[float], arrived: list[int]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def send(method: str, route: str, body: bytes) -> dict:
        head = f"{method} /api/runs/job/{route} HTTP/1.1\r\nHost: localhost\r\n"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        answer = await reader.readuntil(b"\r\n\r\n")
        assert answer.split()[1] == b"200", answer
        length = int(answer.partition(b"Content-Length:")[2].split()[0])
        return json.loads(await reader.readexactly(length))

    size = len(trace) - 60 * APPENDED_BYTES
    (held,) = (await send("PUT", "files/trace.pb", trace[:size]))["traces"]
    arrived[0] += 1
    while arrived[0] < arrived[1]:
        await asyncio.sleep(1)
    while True:
        started, route = time.monotonic(), f"traces/{held['id']}?offset={size}"
        size = (await send("PATCH", route, trace[size : size + APPENDED_BYTES]))["bytes"]
        waits.append(time.monotonic() - started)
        await asyncio.sleep(1)


async def measure(address: str, traces: list[bytes], seconds: int) -> None:
    waits, clicks, arrived = [[] for _ in traces], [], [0, len(traces)]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()
        await page.goto(f"{address}runs/job")
        started = time.monotonic()
        followers = [
            asyncio.create_task(follow(urlsplit(address).port, trace, own, arrived))
            for trace, own in zip_equal(traces, waits)
        ]
        while arrived[0] < len(traces) and not any(task.done() for task in followers):
            await asyncio.sleep(0.1)
        print(f"{arrived[0]:,} first uploads took {time.monotonic() - started:.1f} s", flush=True)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            view, started = ("Ranks", "Answer")[len(clicks) % 2], time.monotonic()
            await page.click(f".tabs a:text-is('{view}')")
            await page.wait_for_selector(f".tabs [aria-current]:text-is('{view}')")
            clicks.append(time.monotonic() - started)
            await asyncio.sleep(1)
        failed = sum(task.done() for task in followers)
        every = [wait for own in waits for wait in own]
        print(
            f"{sum(map(bool, waits)):,} followers made {len(every):,} appends; {failed} failed\n"
            f"an append: median {statistics.median(every):.2f} s, longest {max(every):.2f} s\n"
            f"{len(clicks)} clicks: median {statistics.median(clicks):.2f} s, "
            f"longest {max(clicks):.2f} s\n"
            f"the page says it is disconnected: {await page.is_visible('#connection')}",
            flush=True,
        )


def main(followers: int = 1000, seconds: int = 15) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(followers + 1000, hard), hard))
    with tempfile.TemporaryDirectory() as folder:
        synthesize(Path(folder, "traces"), Job(followers, 200))
        traces = [path.read_bytes() for path in Path(folder, "traces").iterdir()]
        serve = ["serve", "--port", "0", "--data-dir", f"{folder}/data"]
        server = subprocess.Popen(
            [sys.executable, "-m", "tracediff.cli", *serve], stdout=subprocess.PIPE, text=True
        )
        try:
            address = server.stdout.readline().split()[-1]
            asyncio.run(asyncio.wait_for(measure(address, traces, seconds), seconds + 40))
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
