import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col

from polymnlogit import datasets


def test_summary_col_sets_fits_side_by_side_by_class_and_term():
    df = datasets.load("anes96")
    small, large = (smf.polymnlogit(f"PID ~ poly(age, {d}) + educ", df).fit() for d in (1, 2))
    large.remove_data()
    report = summary_col(
        [small, large], model_names=["line", "curve"], stars=True, info_dict={"N": lambda r: r.nobs}
    )
    table = report.tables[0]
    assert table.loc["6:age^2", "line"] == "" and table.loc["N"].astype(int).tolist() == [944, 944]
    for name, res in (("line", small), ("curve", large)):
        for (label, term), value in res.params.items():
            at = table.index.get_loc(f"{label}:{term}")
            stars = "*" * sum(res.pvalues[label, term] < level for level in (0.1, 0.05, 0.01))
            assert table[name].iloc[at] == f"{value:.4f}{stars}"
            assert table[name].iloc[at + 1] == f"({res.bse[label, term]:.4f})"
    assert "6:educ" in report.as_text()
