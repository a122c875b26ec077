import csv
import io
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from statsmodels.iolib.summary import Summary as StatsmodelsSummary
from statsmodels.iolib.table import SimpleTable

from polymnlogit.reports.formatting import display_width, format_number
from polymnlogit.reports.summary import Summary

AWKWARD = ["<b>", "a_b & 5%", "$x$", "=1+1", "-2+3", "@a", 'x,"y";=1', "[a]", "\\input{x}", "年齢"]


def report(label="x"):
    table = pd.DataFrame(
        {"coef": [-1.5, 3e-12, "+inf"], "z": [-2.0, 4e15, np.nan], "P>|z|": [0.0455, 1e-30, None]},
        index=["Intercept", "x^4", label],
    )
    facts = [("Outcome", label), ("Rows", 944), ("Converged", True), ("llf", -1700.1234)]
    return Summary(label, facts, [(label, table), ("y = c", table[:1])], [label])


def test_numbers_keep_three_significant_digits_at_every_size():
    rng = np.random.default_rng(0)
    for value in rng.normal(size=2000) * 10.0 ** rng.uniform(-20, 20, 2000):
        text = format_number(value)
        assert float(text) == pytest.approx(value, rel=5e-3, abs=0) and len(text) <= 13


def test_tables_are_statsmodels_tables_with_formatted_cells():
    summary = report()
    assert isinstance(summary, StatsmodelsSummary)
    assert all(isinstance(table, SimpleTable) for table in summary.tables)
    assert summary.tables[0].data == [
        ["Outcome:", "x", "Converged:", "True"],
        ["Rows:", "944", "llf:", "-1700.123"],
    ]
    assert summary.tables[1].data == [
        ["x", "coef", "z", "P>|z|"],
        ["Intercept", "-1.5000", "-2.000", "0.045"],
        ["x^4", "3.000e-12", "4.000e+15", "0.000"],
        ["x", "+inf", "", ""],
    ]
    assert "3.000e-12" in str(summary.tables[1])


def test_the_columns_of_all_tables_line_up():
    lines = str(report("年齢")).splitlines()
    assert len({line for line in lines if line.startswith("Intercept")}) == 1
    assert {display_width(line) for line in lines if "coef" in line or "Converged" in line} == {78}


def test_a_long_fact_or_heading_does_not_widen_the_tables():
    table = pd.DataFrame({"n": [3], "share": [0.5]})
    text = str(Summary("T", [("Formula", "x + " * 30), ("a", 1), ("b", 2)], [("h" * 70, table)]))
    assert "=" * 78 in text and "=" * 79 not in text and "h" * 70 in text and "x + " * 29 in text


@pytest.mark.parametrize("label", AWKWARD)
def test_labels_stay_text_in_html(label):
    texts, tags = [], set()
    parser = HTMLParser()
    parser.handle_data = texts.append
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(report(label)._repr_html_())
    assert tags == {"table", "caption", "tr", "th", "td", "p"}
    assert texts.count(label) == 5


@pytest.mark.parametrize("label", AWKWARD)
def test_labels_stay_text_in_csv_and_negative_numbers_stay_numbers(label):
    cells = [cell for row in csv.reader(io.StringIO(report(label).as_csv())) for cell in row]
    assert cells.count("'" + label if label[0] in "=-@" else label) == 5
    table = pd.read_csv(io.StringIO(report(label).tables[1].as_csv()), index_col=0)
    assert table["coef"].tolist() == [-1.5, 3e-12, np.inf]


@pytest.mark.parametrize(
    ("label", "escaped"),
    [
        ("a_b & 5%", r"a\_b \& 5\%"),
        ("$x$", r"\$x\$"),
        ("<b>", r"\textless{}b\textgreater{}"),
        ("\\input{x}", r"\textbackslash{}input\{x\}"),
        ("[a]", "{}[a]"),
    ],
)
def test_labels_stay_text_in_latex(label, escaped):
    assert report(label)._repr_latex_().count(escaped) == 5


def test_a_summary_takes_more_text_and_tables_as_in_statsmodels():
    summary = report()
    summary.add_extra_txt(["one", "two"])
    summary.tables.append(SimpleTable([["mine", "1"]]))
    for text in (summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert "mine" in text and "two" in text


def test_a_summary_may_be_only_notes_and_pickles():
    assert str(Summary("T", [], [], ["All is well."])).split() == [
        "T",
        "=" * 78,
        "All",
        "is",
        "well.",
    ]
    assert str(pickle.loads(pickle.dumps(report()))) == str(report())
