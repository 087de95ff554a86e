"""The values that an MMEngine-style Python config would have, found without running it."""

import ast
import contextlib
from pathlib import Path
from typing import Any

from anchorbox.anchors.configs.documents import base_file, merged
from anchorbox.anchors.configs.expressions import Evaluator
from anchorbox.errors import AnchorboxError
from anchorbox.files import read_text


def read_config(path: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Top-level names and their values, with `_base_` files and `read_base()` imports merged in."""
    try:
        statements = ast.parse(read_text(path)).body
    except (SyntaxError, MemoryError) as error:
        raise AnchorboxError(f"{path}, line {getattr(error, 'lineno', 1)}: not valid Python ({error}).") from error
    evaluate, inner_chain = Evaluator(str(path)), (*chain, path.resolve())
    base: dict[str, Any] = {}
    names: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("_base_")], value):
                files = evaluate(value, names)
                for file in files if isinstance(files, list) else [files]:
                    base |= read_config(base_file(path, file, chain), inner_chain)
                names["_base_"] = base
            case ast.With([ast.withitem(ast.Call(ast.Name("read_base")))], imports):
                for item in imports:
                    if isinstance(item, ast.ImportFrom):
                        file = "../" * (item.level - 1) + str(item.module).replace(".", "/") + ".py"
                        names |= read_config(base_file(path, file, chain), inner_chain)
            case ast.ImportFrom(_, aliases):  # Classes stand for their names, as in `type=AnchorGenerator`.
                names |= {alias.asname or alias.name: alias.name for alias in aliases if alias.name[0].isupper()}
            case ast.Assign(targets, value):
                for target in targets:
                    _store(target, evaluate(value, names), names, evaluate)
            case ast.AnnAssign(target, _, ast.expr() as value):
                _store(target, evaluate(value, names), names, evaluate)
            case ast.Expr(ast.Call(ast.Attribute(target, "update" | "merge"), arguments, keywords)):
                changes = evaluate(ast.copy_location(ast.Call(ast.Name("dict"), arguments, keywords), statement), names)
                old = evaluate(target, names)
                usable = isinstance(old, dict) and isinstance(changes, dict)
                _store(target, merged(old, changes) if usable else evaluate.unknown(statement), names, evaluate)
            case _:
                _forget_what_changes(statement, names, evaluate)
    names.pop("_base_", None)
    return merged(base, names)


def _store(target: ast.expr, value: Any, names: dict[str, Any], evaluate: Evaluator) -> None:
    with contextlib.suppress(TypeError, LookupError):  # The container is itself unknown, and stays so.
        match target:
            case ast.Name(name):
                names[name] = value
            case ast.Attribute(owner, name):
                evaluate(owner, names)[name] = value
            case ast.Subscript(owner, index):
                evaluate(owner, names)[evaluate(index, names)] = value
            case ast.Tuple(parts):
                for place, part in enumerate(parts):
                    _store(part, value[place] if isinstance(value, list) else evaluate.unknown(target), names, evaluate)


def _forget_what_changes(statement: ast.stmt, names: dict[str, Any], evaluate: Evaluator) -> None:
    """After a branch, loop or call that is not followed here, whatever it may have changed is unknown."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            _store(node.func.value, evaluate.unknown(statement), names, evaluate)
        elif isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            _store(node, evaluate.unknown(statement), names, evaluate)
