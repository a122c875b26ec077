# Writes natural_splines.json, R's values for test_splines.py. Run it in this folder.
library(splines)
df <- read.csv("../../datasets/anes96.csv")
cases <- list(
  "ns(age, df=1)" = ns(df$age, df = 1),
  "ns(age, df=4)" = ns(df$age, df = 4),
  "ns(age, knots=[30, 55])" = ns(df$age, knots = c(30, 55)),
  "ns(age, 4, include_intercept=True)" = ns(df$age, df = 4, intercept = TRUE),
  "ns(age, 3, lower_bound=25, upper_bound=70)" = ns(df$age, df = 3, Boundary.knots = c(25, 70)),
  "ns(TVnews, knots=[2, 5])" = ns(df$TVnews, knots = c(2, 5))
)
at <- c(-3, 0, 2.5, 6.9, 19, 33.3, 60, 91, 120)
columns <- lapply(cases, function(basis) unclass(predict(basis, at))[, , drop = FALSE])
writeLines(jsonlite::toJSON(list(at = at, columns = columns), digits = 13), "natural_splines.json")
