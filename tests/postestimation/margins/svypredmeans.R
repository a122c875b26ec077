# Writes svypredmeans.json. Run it in this folder.
library(survey)
d <- read.csv("../../covariance/reference/sample.csv", stringsAsFactors = TRUE)
linearised <- svydesign(~psu, strata = ~stratum, weights = ~w, data = d, nest = TRUE)
means <- svypredmeans(svyglm(b ~ x, linearised, family = quasibinomial, epsilon = 1e-14), ~g)
groups <- svyby(~b, ~g, subset(linearised, as.logical(inside)), svymean, covmat = TRUE)
found <- list(
  svypredmeans = list(values = coef(means), errors = SE(means)),
  svyby = list(values = coef(groups), covariance = vcov(groups))
)
jsonlite::write_json(found, "svypredmeans.json", digits = NA)
