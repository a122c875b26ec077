# Writes stages.json: what R's survey makes of sample.csv as a sample of several stages.
suppressMessages({library(survey); library(jsonlite)})
d <- read.csv("sample.csv")
d$group <- d$g; d$g <- NULL  # svyglm has a g of its own
d$row <- seq_len(nrow(d)) - 1
d$house <- d$row %/% 12 %% 2
d$houses <- 2 + d$psu
d$people <- 30 + 5 * d$house
d$side <- d$row %/% 25 %% 2
d$inside <- d$inside == "TRUE"
binary <- function(design) {
  fit <- svyglm(b ~ x + group, design, family = quasibinomial,
                control = glm.control(epsilon = 1e-14, maxit = 50))
  test <- regTermTest(fit, ~group, df = degf(fit$survey.design))
  list(params = unname(coef(fit)), bse = unname(SE(fit)), df = test$ddf, F = c(test$Ftest), p = c(test$p))
}
design <- function(...) svydesign(data = d, nest = TRUE, ...)
three <- design(ids = ~psu + house + row, strata = ~stratum, fpc = ~N + houses + people)
out <- list(
  sizes = binary(design(ids = ~1, strata = ~stratum, fpc = ~rows)),
  two = binary(design(ids = ~psu + row, strata = ~stratum, fpc = ~N + rows, weights = ~w)),
  substrata = binary(design(ids = ~psu + row, strata = ~stratum + side, fpc = ~N + rows)),
  three = binary(three),
  domain = binary(subset(three, inside))
)

# Negative replicate weights. glm would leave those rows out, so Newton's method is by hand.
factors <- 1 + 1.3 * sin(outer(d$row + 1, 1:8) * 0.7)
signed <- svrepdesign(data = d, weights = ~w, repweights = d$w * factors, type = "other",
                      scale = 4 / 8, rscales = rep(1, 8), mse = TRUE)
X <- model.matrix(~ x + group, d)
newton <- function(w, data) {
  theta <- rep(0, 4)
  for (step in 1:25) {
    p <- c(plogis(X %*% theta))
    theta <- theta + c(solve(crossprod(X, X * w * p * (1 - p)), crossprod(X, w * (d$b - p))))
  }
  theta
}
out$negative <- unname(SE(withReplicates(signed, newton)))
write_json(out, "stages.json", digits = I(12), auto_unbox = TRUE)
