"""`report.html`: one page that needs no other file."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from urfeld.app.summaries import gravity_name
from urfeld.inference.display import with_error


def render(command: str, document: Mapping[str, Any], **content: Any) -> str:
    """The page of a `command`, which ends with what reproduces its `document`."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("urfeld.app"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"with_error": with_error, "gravity_name": gravity_name, "file_name": lambda name: Path(name).name}
    record = {key: document[key] for key in ("settings", "seeds", "inputs", "versions") if key in document}
    return pages.get_template(f"{command}.html").render(
        command=command,
        warnings=document.get("warnings", []),
        record=json.dumps(record, indent=2, ensure_ascii=False),
        **content,
    )


def joined_pages(command: str, pages: Sequence[str]) -> str:
    """One page with the content of each of `pages`, which `render` made."""
    head = re.sub("<title>.*</title>", f"<title>urfeld {command}</title>", pages[0].partition("<main>")[0])
    bodies = (page.partition("<main>")[2].rpartition("</main>")[0] for page in pages)
    return f"{head}<main>{'<hr>'.join(bodies)}</main>\n</body>\n</html>\n"
