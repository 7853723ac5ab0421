"""MkDocs hook: fills in the table of covered functions from the registry, so that it can't go stale."""

import importlib
import pkgutil
import re
from collections import defaultdict

MARK = "<!-- covered functions -->"


def covered_functions() -> str:
    import chainrules
    import chainrules.scipy
    from chainrules.core.errors import name_of

    for found in pkgutil.walk_packages(chainrules.scipy.__path__, "chainrules.scipy."):
        importlib.import_module(found.name)
    families = defaultdict(set)
    for rule in chainrules.rrule.signatures():
        name = name_of(rule.function)
        module = getattr(rule.function, "__module__", None) or ""
        if module.startswith("chainrules.scipy.") and not (module.endswith(".stats") and "." in name):  # a mirror
            name = f"{module.removeprefix('chainrules.')}.{name}"
        if rule.shipped and name.startswith(("numpy.", "scipy.", "operator.")) and not re.search(r"\._(?!_)", name):
            constant = rule.name == "non_differentiable"
            home, _, short = name.removeprefix("numpy.").rpartition(".")
            if short in ("reduce", "accumulate", "outer", "reduceat", "at") and home and "linalg" not in home:
                home, short = f"numpy.ufunc.{short}", home
            elif name.startswith("numpy."):
                home = f"numpy.{home}".rstrip(".")
            families[constant, home].add(short)
    lines = []
    for constant, title in ((False, "Differentiable"), (True, "Piecewise constant, or with no derivative")):
        lines += [f"## {title}", "", "| namespace | count | functions |", "|---|---|---|"]
        for (kind, home), names in sorted(families.items()):
            if kind == constant:
                lines.append(f"| `{home}` | {len(names)} | {', '.join(f'`{name}`' for name in sorted(names))} |")
        lines.append("")
    return "\n".join(lines)


def on_page_markdown(markdown: str, **context: object) -> str:
    return markdown.replace(MARK, covered_functions()) if MARK in markdown else markdown
