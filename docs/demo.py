"""Party identification in the 1996 US election study, as a quartic in age."""

import statsmodels.formula.api as smf

import polymnlogit

df = polymnlogit.datasets.load("anes96")
res = smf.polymnlogit("PID ~ poly(age, 4) + educ + income", df).fit()
print(res.summary())
print()
print(res.predict(df.head()).round(3))
