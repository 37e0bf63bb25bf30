"""Defines the default profiles, and writes them into a new home."""

import os

from batchcode import codec, files
from batchcode.home import Home
from batchcode.settings.presets import PRESETS
from batchcode.settings.table import Settings

SELECTION = {"default_modelconf": "deepseek-flash", "default_websearch": "tavily"}
KEYLESS = "tavily-keyless"


def shipped_files() -> dict[str, bytes]:
    """Returns the content of each default file, by its path within a home."""
    deepseek = PRESETS["deepseek"]
    model = {"url": deepseek.url, "model": "deepseek-flash", "api_key_env": deepseek.key_variable}
    search = {"url": "https://api.tavily.com/search", "extract_url": "https://api.tavily.com/extract"}
    options = {
        "search_depth": "advanced",
        "max_results": 10,
        "topic": "general",
        "include_answer": True,
        "include_raw_content": False,
        "include_images": False,
    }
    keyless = {**search, "api_key": "", "auth": "none", **options, "search_depth": "basic"}
    profiles = {
        "model/deepseek-flash.txt": Settings({**model, "provider": "deepseek"}).values(),
        "websearch/tavily.txt": {**search, "api_key": "", "api_key_env": "TAVILY_API_KEY", **options},
        f"websearch/{KEYLESS}.txt": keyless,
    }
    contents = {path: f"{codec.indented(values)}\n".encode() for path, values in profiles.items()}
    return {**contents, "startup/selection.default.json": codec.encode_line(SELECTION)}


def create_default_profiles(home: Home) -> None:
    """Creates each missing profile folder with its default files, and leaves existing ones alone."""
    if all(os.path.isdir(home.path(folder)) for folder in ("model", "websearch", "startup")):
        return
    with files.locked(home.lock("profiles")):
        contents = shipped_files()
        for folder in ("model", "websearch", "startup"):
            if os.path.isdir(home.path(folder)):
                continue
            draft = home.path(folder + ".draft")  # so that a kill cannot leave the folder half filled
            own = [(path.partition("/"), data) for path, data in contents.items()]
            files.replace_all([(f"{draft}/{name}", data) for (top, _, name), data in own if top == folder])
            os.replace(draft, home.path(folder))
        files.sync([home.root])
