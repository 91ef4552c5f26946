"""An agent's Markdown as a tree of harmless elements. HTML, links and images stay the text that was written."""

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

# A text, or the arguments of the page's `h`: a selector, perhaps attributes, and children.
Element = str | list[object]

_PARSER = MarkdownIt("commonmark", {"html": False})
_PARSER.enable("table").disable(["link", "image", "autolink", "reference", "entity", "lheading"])
_SELECTORS = {
    "paragraph": "p",
    "heading": "p.heading",
    "bullet_list": "ul",
    "list_item": "li",
    "blockquote": "blockquote",
    "hr": "hr",
    **{name: name for name in ("strong", "em", "table", "thead", "tbody", "tr", "th", "td")},
}


def elements_of(text: str) -> list[Element]:
    try:
        return _within(SyntaxTreeNode(_PARSER.parse(text)))
    except RecursionError:  # of emphasis within emphasis
        return [["p", text]]


def _within(node: SyntaxTreeNode) -> list[Element]:
    return [element for child in node.children for element in _elements(child)]


def _elements(node: SyntaxTreeNode) -> list[Element]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak" | "hardbreak":
            return ["\n"]
        case "code_inline":
            return [["code", node.content]]
        case "fence" | "code_block":
            return [["pre.block", node.content]]
        case "ordered_list":
            return [["ol", {"start": node.attrs.get("start", 1)}, *_within(node)]]
        case "strong" | "em" if "_" in node.markup:  # more often a name, such as __init__.py
            return [node.markup, *_within(node), node.markup]
        case kind if kind in _SELECTORS:
            return [[_SELECTORS[kind], *_within(node)]]
        case _:
            return _within(node)
