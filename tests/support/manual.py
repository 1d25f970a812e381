"""The manual's pages, as tests read them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"^```(sql|python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def code_blocks(page):
    """Each block's language and code. `page` is a path, or a name under docs/."""
    path = page if isinstance(page, Path) else next(ROOT.glob(f"docs/**/{page}.md"))
    return _BLOCK.findall(path.read_text())


def sql_blocks(page):
    return [code for language, code in code_blocks(page) if language == "sql"]
