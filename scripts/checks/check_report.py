#!/usr/bin/env python3
"""Uses the reports of a batch, a comparison and an evolution in headless Chromium, on a desktop and on a phone.

    pip install playwright && python3 scripts/checks/check_report.py [FOLDER]

It needs `chromium` on PATH. The batch has 10,000 rows and 40 labels, from the tests' loopback provider. FOLDER keeps
the pages and their screenshots. The exit status is 1 if a page has an error, is wider than its screen, or shows other
rows than a bar or a cell of its matrix has counted.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import MODEL_KEY, REPO, Provider, Request
from support.mapping import numbers_in
from support.quality import labelled, rewritten

ROWS = 10_000
LABELS = [f"intent_about_topic_{number}" for number in range(39)] + ["<img src=x onerror=alert(1)>"]
SCREENS = {"desktop": (1280, 900), "phone": (360, 740)}


def model(request: Request) -> object:
    if "better prompt" in request.conversation.prompt:
        return rewritten("Look closely at this one: {text}")
    (number,) = numbers_in(request)
    is_wrong = number % (23 if "closely" in request.conversation.prompt else 3) == 0
    return labelled(LABELS[(number + is_wrong * (1 + number % 2)) % len(LABELS)])


def write_pages(folder: Path) -> None:
    provider = Provider()
    provider.default = model
    env = {**os.environ, "BATCHCODE_HOME": f"{folder}/home", "PYTHONPATH": str(REPO)}

    def batchcode(*words: str) -> None:
        subprocess.run(
            [sys.executable, "-m", "batchcode", *words],
            env=env,
            cwd=folder,
            check=True,
            stdout=subprocess.PIPE,
        )

    rows = (
        f"Ticket {number} says that something is wrong,{LABELS[number % len(LABELS)]}\n"
        for number in range(ROWS)
    )
    (folder / "rows.csv").write_text("text,gold\n" + "".join(rows))
    (folder / "prompt.txt").write_text("Classify: {text}")
    profile = (
        f"--url={provider.url}",
        "--model=mock",
        f"--api-key={MODEL_KEY}",
        "--price-input=2",
        "--price-output=8",
    )
    batchcode("gconf", "add", "mock", *profile)
    same = "rows.csv", f"--labels={','.join(LABELS)}", "--gold=gold", "--modelconf=mock"
    batchcode("map", *same, "--content-file=prompt.txt", "--batch=first", "--out=a.csv")
    batchcode("map", *same, "--content=Look closely: {text}", "--batch=second", "--out=b.csv")
    batchcode("batch", "report", "first", "--out=batch.html")
    batchcode("batch", "compare", "first", "second", "--out=compare.html")
    batchcode(
        "evolve", "run", *same, "--content-file=prompt.txt", "--reflect=mock", "--budget-cost=1", "--rounds=2"
    )
    batchcode("evolve", "finalize", "--out=evolve.html")
    provider.stop()


def problems_in(page: Page, path: Path, screen: str) -> list[str]:
    found: list[str] = []
    page.on("pageerror", lambda error: found.append(str(error)))
    page.on("console", lambda message: found.append(message.text))
    start = time.monotonic()
    page.goto(path.as_uri())
    print(
        f"{path.name} on a {screen}: {path.stat().st_size / 1e6:.1f} MB, drawn in {time.monotonic() - start:.2f} s"
    )
    page.screenshot(path=path.with_name(f"{path.stem}-{screen}.png"), full_page=True)
    whole = page.inner_text("#count")
    for button, number in (("button.share", "button.share b"), (".matrix button", ".matrix button")):
        if page.locator(button).count():
            counted = page.locator(number).last.inner_text()
            page.locator(button).last.click()
            if not (shown := page.inner_text("#count")).startswith(f"{counted} of "):
                found.append(f"{button} counts {counted}, and the table has {shown}")
            page.locator(".row").first.click()
            found += ["a row does not open"] * (not page.is_visible("#detail"))
            page.click("#close")
            page.click("#chosen")
    found += ["a filter stays"] * (page.inner_text("#count") != whole)
    found += ["text became markup"] * page.locator("img").count()
    if page.evaluate("document.documentElement.scrollWidth") > SCREENS[screen][0]:
        found.append("it is wider than the screen")
    return [f"{path.name} on a {screen}: {problem}" for problem in found]


def main() -> int:
    folder = Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()).resolve()
    folder.mkdir(exist_ok=True)
    write_pages(folder)
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path in sorted(folder.glob("*.html")):
            for screen, (width, height) in SCREENS.items():
                problems += problems_in(
                    browser.new_page(viewport={"width": width, "height": height}), path, screen
                )
    print(*problems, f"{len(problems)} problems; the screenshots are in {folder}", sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
