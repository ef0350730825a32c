"""MkDocs hooks: the README is the first page, and links out of docs/ lead to copies."""

import importlib
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]
_OUTWARD = re.compile(r"\]\(\.\./([^)#]+)\)")


def _page_of(name: str) -> str:
    """A file's text, or the names in a folder."""
    path = _ROOT / name
    if path.suffix == ".md":
        return path.read_text(encoding="utf-8")
    if path.is_dir():
        text = "\n".join(sorted(child.name for child in path.glob("[!._]*")))
    else:
        text = path.read_text(encoding="utf-8")
    return f"# `{name}`\n\n````{path.suffix[1:] or 'text'}\n{text}\n````\n"


def _readme() -> str:
    """With its links as they are from docs/."""
    text = (_ROOT / "README.md").read_text(encoding="utf-8")
    return re.sub(
        r'(\]\(|src=")\.\./docs/', r"\1", re.sub(r'(\]\(|src=")(?!#|\w+:)', r"\1../", text)
    )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    files.append(File.generated(config, "index.md", content=_readme()))
    pages = files.documentation_pages()
    for name in sorted({name for page in pages for name in _OUTWARD.findall(page.content_string)}):
        files.append(File.generated(config, f"source/{name}.md", content=_page_of(name)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    return _OUTWARD.sub(r"](source/\1.md)", markdown)


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> None:
    """Fails the build if the reference leaves out a public name."""
    for module in re.findall(r"^::: (\S+)", page.markdown, re.MULTILINE):
        for name in importlib.import_module(module).__all__:
            if f'id="{module}.{name}"' not in html:
                raise PluginError(f"{page.file.src_uri} lacks {module}.{name}. Has it a docstring?")
