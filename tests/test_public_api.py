"""Released names and signatures keep working. `public_api.txt` shows what a change exports."""

import ast
import inspect
from pathlib import Path

import polymnlogit
import polymnlogit.sklearn

PINNED = Path(__file__).with_name("public_api.txt")
RELEASED = Path(__file__).parent / "fixtures" / "release1" / "public_api.txt"


def described(name, value):
    if not (inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)):
        return name
    if inspect.isclass(value) and issubclass(value, Warning):
        return name
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name[0] != "_"]
    bare = [p.replace(annotation=p.empty) for p in parameters]
    return f"{name}{inspect.Signature(bare)}"


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("polymnlogit")]
    for name in sorted({name for base in ours for name in vars(base) if name[0] != "_"}):
        value = getattr(cls, name)
        if not name.startswith("set_") and getattr(value, "__name__", "") not in (
            "_no_tests",
            "_for_each_fit",
        ):
            yield described(f"{cls.__name__}.{name}", value)


def public_api():
    classes = set()
    for module in (polymnlogit, polymnlogit.datasets, polymnlogit.results, polymnlogit.sklearn):
        for name in module.__all__:
            value = getattr(module, name)
            made_by_a_fit = name in polymnlogit.results.__all__
            yield described(f"{module.__name__}.{name}", None if made_by_a_fit else value)
            if inspect.isclass(value):
                classes.add(value)
    for cls in classes:
        yield from members(cls)


def pinned(path):
    """A bound method's first parameter cannot be named by a caller, so its name is no matter."""
    return sorted(path.read_text(encoding="utf-8").replace("(results,", "(self,").splitlines())


def test_public_names_and_signatures_are_the_pinned_ones():
    assert sorted(public_api()) == pinned(PINNED)


def test_every_call_of_release_1_still_works():
    """A signature may gain only keyword-only arguments that have defaults."""
    today = {line.partition("(")[0]: line for line in public_api()}
    for line in pinned(RELEASED):
        name, _, old = line.partition("(")
        if old:
            before, after = (arguments(text) for text in (line, today[name]))
            assert after[0] == before[0] and before[1].items() <= after[1].items(), name
            assert None not in (after[1][key] for key in after[1].keys() - before[1]), name
        assert name in today


def arguments(line):
    """The positional ones as text, and each keyword-only one's default."""
    found = ast.parse(f"def f({line.partition('(')[2]}: pass").body[0].args
    defaults = [default and ast.unparse(default) for default in found.kw_defaults]
    keywords = dict(zip([argument.arg for argument in found.kwonlyargs], defaults, strict=True))
    found.kwonlyargs, found.kw_defaults = [], []
    return ast.unparse(found), keywords


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(public_api())), encoding="utf-8")
