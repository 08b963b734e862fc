"""Tracing whether a user's config is legal, so that a table or a header serves no size that its rules forbid."""

import ast
from collections.abc import Mapping
from typing import Any

from tuner.core.expression import parse
from tuner.core.kernel import Kernel, stage_config
from tuner.core.ranges import Sizes
from tuner.core.space import Config, Rule, Space
from tuner.core.traced import Trace, Traced


def is_legal(kernel: Kernel, fields: Any, config: Config, sizes: Sizes, trace: Trace) -> bool:
    """Say whether a config is legal for fields whose `sizes` are traced. What decides that joins the trace."""
    if not kernel.supports(fields):
        return False

    own = kernel.space(fields)
    shared = {name: config.get(name) for name in own.parameters}
    if not _is_in(own, shared, sizes, trace):
        return False
    stages = kernel.stages(fields, shared) if kernel.stages else ()
    return all(_is_in(stage.space, stage_config(config, stage.name), sizes, trace) for stage in stages)


def _is_in(space: Space, config: Config, sizes: Sizes, trace: Trace) -> bool:
    if any(config.get(name) not in values for name, values in space.parameters.items()):
        return False
    return all(rule_holds(rule, {**space.sizes, **config}, sizes, trace) for rule in space.rules)


def rule_holds(rule: Rule, names: Mapping[str, Any], sizes: Sizes, trace: Trace) -> bool:
    """Say whether a rule holds, where some of its names are traced. What decides that joins the trace."""
    if not isinstance(rule, str):
        return bool(rule(dict(names)))

    used = {name: names[name] for name in parse(rule).names}
    if not any(isinstance(value, Traced) for value in used.values()):
        return bool(parse(rule)(used))
    text = ast.unparse(_Inliner(used).visit(ast.parse(parse(rule).text, mode="eval")))
    return trace.decide(bool(parse(text)(sizes)), text)


class _Inliner(ast.NodeTransformer):
    """A rewriter that puts values in the place of names. A traced value is its expression."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._values:
            return node
        value = self._values[node.id]
        return ast.parse(value.text if isinstance(value, Traced) else repr(value), mode="eval").body
