import itertools
import random

import numpy as np
import pytest

from polymnlogit.models.logical.rules import parse_rules


def random_rule(rng, depth):
    """A rule's text, and the same rule as a function of a dict of truth values."""
    kind = rng.choice("&|~") if depth else "name"
    if kind == "name":
        name = rng.choice("abcd")
        return name, lambda state: state[name]
    text, left = random_rule(rng, rng.randrange(depth))
    if kind == "~":
        return f"~({text})", lambda state: not left(state)
    other, right = random_rule(rng, depth - 1)
    join = all if kind == "&" else any
    return f"({text}){kind} ({other})", lambda state: join([left(state), right(state)])


def test_exactly_one_case_holds_wherever_a_random_rule_does():
    rng = random.Random(0)
    states = [dict(zip("dcba", s, strict=True)) for s in itertools.product([0, 1], repeat=4)]
    for _ in range(300):
        text, truth = random_rule(rng, 4)
        wanted = [int(truth(state)) for state in states]
        rules = {"other": "d & c & b & a & e", "own": text}
        if len(set(wanted)) == 1:
            with pytest.raises(ValueError, match="always true" if wanted[0] else "never be true"):
                parse_rules(rules)
            continue
        cases = parse_rules(rules).cases[1][:, :4]
        signs = 2 * np.array([list(state.values()) for state in states]) - 1
        assert (signs[:, None] * cases >= 0).all(axis=2).sum(axis=1).tolist() == wanted


def test_any_text_gives_rules_or_an_error_that_names_the_argument():
    rng = random.Random(1)
    pieces = ["u", "v", "é", "&", "|", "~", "(", ")", " ", "1", "not", ".", "'", "\n", "²", "\0"]
    parsed = 0
    for _ in range(3000):
        text = "".join(rng.choices(pieces, [5] * 9 + [1] * 7, k=rng.randrange(8)))
        try:
            parsed += len(parse_rules({"A": text}).cases)
        except ValueError as error:
            assert str(error).startswith("rules: ")
    assert parsed > 100


def test_not_binds_before_and_which_binds_before_or():
    plain, bracketed = (parse_rules({0: t}).cases[0] for t in ("~a & b | c", "((~a) & b) | c"))
    np.testing.assert_array_equal(plain, bracketed)


@pytest.mark.parametrize(
    ("texts", "convex", "partition"),
    [
        (["u & ~v", "v & ~w", "w & ~u"], True, False),
        (["u", "~(u | v)", "~u & v & v"], True, True),
        (["u & v", "~u | ~v"], False, True),
        (["u", "v"], True, False),
    ],
)
def test_convexity_and_partition_follow_the_meaning_of_rules(texts, convex, partition):
    rules = parse_rules(dict(enumerate(texts)))
    assert (rules.convex, rules.partition) == (convex, partition)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where it needs a gate's name"),
        ("u and v", "'and' at character 3.*write '&'"),
        ("!u", "write '~'"),
        ("u && v", "'&' at character 4"),
        ("(u | v", "ends where it needs .*'\\)'"),
        ("print(u)", "'\\(' at character 6"),
        ("u & ~u", "class 'A' can never be true"),
        ("u & (v | ~v)", "gate 'v' changes the truth of no rule"),
        ("~(~z)", "'A' and 'B' have equivalent rules"),
        ("(" * 5000 + "u" + ")" * 5000, "more than 50 deep"),
        ("&".join(f"g{i}" for i in range(40)), "has 40 gates"),
        ("|".join(f"g{i} & h{i}" for i in range(10)), "more than 256 separate cases"),
    ],
    ids=range(12),
)
def test_a_bad_rule_is_explained(text, message):
    with pytest.raises(ValueError, match=message):
        parse_rules({"A": text, "B": "z"})


def test_else_is_the_negation_of_all_the_other_rules():
    ours = parse_rules({"rest": " else ", "A": "u & v", "B": "~u & w"})
    written = parse_rules({"A": "u & v", "B": "~u & w", "rest": "u & ~v | ~u & ~w"})
    assert ours.gates == written.gates
    assert ours.partition
    assert np.array_equal(ours.cases[0], written.cases[2])


def test_else_is_still_a_gate_where_another_rule_names_it():
    assert parse_rules({"A": "else", "B": "~else"}).gates == ("else",)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"A": "u", "B": "else", "C": "else"}, "'else' is the rule of 'B', 'C'"),
        ({"A": "u", "B": "~u", "C": "else"}, "'else' of class 'C' can never be true, as the other"),
    ],
)
def test_else_needs_one_class_and_something_left_over(rules, message):
    with pytest.raises(ValueError, match=message):
        parse_rules(rules)
