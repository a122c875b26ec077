# Writes sample.csv, imputations.csv and values.json: a simulated survey, and what R makes of it.
suppressMessages({library(survey); library(mice); library(jsonlite)})
set.seed(14)
n <- 400
d <- data.frame(stratum = rep(1:8, each = 50), x = round(rnorm(n), 2), g = sample(c("a", "b", "c"), n, TRUE))
d$psu <- 1 + (seq_len(n) - 1) %% (2 + d$stratum %% 3)
d$half <- 1 + (d$psu > 1)
d$w <- round(exp(rnorm(n, 3 + d$stratum / 8, 0.5)), 1)
d$N <- 6 + 2 * d$stratum
d$rows <- 100 + 40 * d$stratum
shift <- rnorm(100)[10 * d$stratum + d$psu] / 2
odds <- exp(cbind(0, d$x + shift + (d$g == "b") / 2, d$x^2 / 3 - shift - 0.5))
d$y <- apply(odds, 1, function(p) sample(0:2, 1, prob = p))
d$b <- as.integer(d$y == 1)
d$z <- round(ifelse(runif(n) < 0.3, NA, d$x / 2 + d$b + rnorm(n)), 2)
d$inside <- d$x > -0.7 & !(d$stratum == 2 & d$psu == 1)
d$alone <- ifelse(d$stratum == 3, 1, d$psu)
write.csv(d, "sample.csv", row.names = FALSE, na = "")
names(d)[names(d) == "g"] <- "group"  # svyglm has a g of its own

tight <- glm.control(epsilon = 1e-14, maxit = 50)
binary <- function(design, formula = b ~ x + group) {
  fit <- svyglm(formula, design, family = quasibinomial, control = tight)
  test <- regTermTest(fit, ~group, df = degf(fit$survey.design))
  list(params = unname(coef(fit)), bse = unname(SE(fit)), df = test$ddf, F = c(test$Ftest), p = c(test$p))
}
design <- function(...) svydesign(weights = ~w, data = d, nest = TRUE, ...)
full <- design(ids = ~psu, strata = ~stratum)
out <- list(
  stratified = binary(design(ids = ~1, strata = ~stratum, fpc = ~rows)),
  clustered = binary(design(ids = ~stratum)),
  full = binary(full),
  fpc = binary(design(ids = ~psu, strata = ~stratum, fpc = ~N)),
  subpopulation = binary(subset(full, inside)),
  missing = binary(full, b ~ z + group)
)
for (rule in c("certainty", "adjust", "average")) {
  options(survey.lonely.psu = rule)
  out[[rule]] <- binary(design(ids = ~alone, strata = ~stratum))
}

# Three classes: Newton's method by hand, then survey's own variance of the scores.
X <- model.matrix(~ x + group, d)
Y <- outer(d$y, 1:2, "==")
multinomial <- function(w) {
  theta <- rep(0, 8)
  for (step in 1:25) {
    P <- exp(X %*% matrix(theta, 4)); P <- P / (1 + rowSums(P))
    scores <- cbind(X * w * (Y - P)[, 1], X * w * (Y - P)[, 2])
    block <- function(j, k) crossprod(X, X * w * P[, j] * ((j == k) - P[, k]))
    H <- rbind(cbind(block(1, 1), block(1, 2)), cbind(block(2, 1), block(2, 2)))
    theta <- theta + solve(H, colSums(scores))
  }
  list(theta = unname(theta), influence = scores %*% solve(H), H = H)
}
fit <- multinomial(d$w)
V <- svyrecvar(fit$influence, full$cluster, full$strata, full$fpc)
out$multinomial <- list(params = fit$theta, cov = unname(V), trace = sum(diag(fit$H %*% V)))

halves <- design(ids = ~half, strata = ~stratum)
replicates <- list(
  brr = as.svrepdesign(halves, "BRR"),
  fay = as.svrepdesign(halves, "Fay", fay.rho = 0.3),
  jackknife = as.svrepdesign(halves, "JKn", mse = TRUE),
  bootstrap = as.svrepdesign(halves, "subbootstrap", replicates = 20)
)
first <- !duplicated(d[c("stratum", "half")])
for (method in names(replicates)) {
  r <- replicates[[method]]
  out[[method]] <- c(binary(r), list(
    factors = unname(weights(r, "analysis") / d$w)[first, ], rscales = r$rscales,
    multinomial_bse = unname(SE(withReplicates(r, function(w, data) multinomial(w)$theta)))
  ))
}

imputed <- mice(d[c("b", "x", "z", "w")], m = 6, method = "pmm", printFlag = FALSE)
write.csv(sapply(1:6, function(i) complete(imputed, i)$z), "imputations.csv", row.names = FALSE)
fits <- with(imputed, glm(b ~ x + z + I(z^2), binomial, control = glm.control(epsilon = 1e-14)))
pooled <- pool(fits)$pooled
test <- D1(fits, with(imputed, glm(b ~ x, binomial)))$result
out$pooled <- list(params = pooled$estimate, bse = sqrt(pooled$t), df = pooled$df, fmi = pooled$fmi,
                   F = test[1], df_denom = test[3], p = test[4])
write_json(out, "values.json", digits = I(12), auto_unbox = TRUE)
