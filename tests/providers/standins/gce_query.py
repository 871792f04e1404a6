"""The two little languages of Google's list calls: `filter` and `fields`."""

import re
from datetime import datetime


def matches(resource, question):
    """Only a later time, or comparisons for equality that are joined by OR."""
    if later := re.fullmatch(r'(\w+) > "([^"]*)"', question):
        return datetime.fromisoformat(resource[later[1]]) > datetime.fromisoformat(later[2])
    for term in question.split(" OR "):
        path, wanted = re.fullmatch(r'\(?([\w.-]+) = "([^"]*)"\)?', term).groups()
        value = resource
        for step in path.split("."):
            value = (value or {}).get(step)
        if value == wanted:
            return True
    return False


def select(value, fields):
    return _keep(value, _paths(re.findall(r"[\w*/]+|[()]", fields)))


def _paths(tokens):
    paths = []
    while tokens and (token := tokens.pop(0)) != ")":
        if token == "(":
            outer = paths.pop()
            paths.extend(outer + inner for inner in _paths(tokens))
        else:
            paths.append(token.split("/"))
    return paths


def _keep(value, paths):
    if [] in paths:
        return value
    if isinstance(value, list):
        return [_keep(each, paths) for each in value]
    wanted = {key: [path[1:] for path in paths if path[0] in (key, "*")] for key in value}
    return {key: _keep(value[key], inner) for key, inner in wanted.items() if inner}
