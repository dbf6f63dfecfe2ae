"""Collects the links of an HTML index page, with the standard library's parser as pip does."""

from html.parser import HTMLParser


class HtmlPage(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.base, self.api_version = "", "1"
        #: The attributes of each link.
        self.links: list[dict[str, str]] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self.links.append(attributes)
        elif tag == "base":
            self.base = self.base or attributes.get("href", "")
        elif tag == "meta" and attributes.get("name") == "pypi:repository-version":
            self.api_version = attributes.get("content", "1")
