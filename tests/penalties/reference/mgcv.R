# Makes mgcv.json, from the root of the repository. Its argument is a CSV of datasets.load("anes96").
library(mgcv)
anes <- read.csv(commandArgs(TRUE)[1])
anes$income <- factor(anes$income)
anes$educ <- factor(anes$educ)
read_fit <- function(formula, ...) {
  fit <- gam(formula, binomial, anes, method = "REML", ..., control = gam.control(
    epsilon = 1e-12, efs.tol = 1e-9, newton = list(conv.tol = 1e-10)
  ))
  invisible(capture.output(components <- gam.vcomp(fit)))
  list(
    coef = unname(coef(fit)), errors = unname(sqrt(diag(fit$Vp))), edf = sum(fit$edf),
    std = unname(if (is.matrix(components)) components[, 1] else components), probabilities = unname(fitted(fit)[1:20])
  )
}
knots <- list(selfLR = c(1, 2.5, 4, 5.5, 7))
jsonlite::write_json(
  list(
    one = read_fit(vote ~ age + s(income, bs = "re")),
    crossed = read_fit(vote ~ selfLR + s(income, bs = "re") + s(educ, bs = "re")),
    spline = read_fit(vote ~ s(selfLR, bs = "cr", k = 5), knots = knots, optimizer = "efs")
  ),
  "tests/penalties/reference/mgcv.json", digits = 8, pretty = TRUE
)
