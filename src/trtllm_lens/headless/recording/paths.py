"""The path of each module, and which module is running."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import nn


def module_paths(root: nn.Module) -> dict[str, nn.Module]:
    """Each module once, parents first. One that has several paths gets the shortest.

    Among equally short ones it gets the attribute that was set earliest: a link to another block's module is added
    after a block's own.
    """
    names = {id(root): ""}
    level = [root]
    while level:
        offers = []
        for parent in level:
            is_list = isinstance(parent, nn.ModuleList | nn.Sequential)
            for position, (name, child) in enumerate(parent._modules.items()):
                if child is not None:
                    offers.append((-1 if is_list else position, f"{names[id(parent)]}.{name}".lstrip("."), child))
        level = []
        for _, path, child in sorted(offers, key=lambda offer: offer[0]):
            if id(child) not in names:
                names[id(child)] = path
                level.append(child)

    ordered: dict[str, nn.Module] = {}

    def visit(path: str, module: nn.Module) -> None:
        ordered[path] = module
        for name, child in module._modules.items():
            if child is not None and names[id(child)] == f"{path}.{name}".lstrip("."):
                visit(names[id(child)], child)

    visit("", root)
    return ordered


class CallStack:
    """Follows `forward` itself, which hooks miss where it is called directly. The modules stay wrapped.

    After an exception, `running` is the module that raised it.
    """

    def __init__(self, modules: dict[str, nn.Module]) -> None:
        self.running = ""
        for path, module in modules.items():
            vars(module)["forward"] = self._wrapped(path, module.forward)

    def _wrapped(self, path: str, forward: Callable[..., Any]) -> Callable[..., Any]:
        def entered(*args: Any, **kwargs: Any) -> Any:
            outer, self.running = self.running, path
            result = forward(*args, **kwargs)
            self.running = outer
            return result

        return functools.update_wrapper(entered, forward, assigned=(), updated=())
