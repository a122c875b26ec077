# Ordinal fits by R's packages, for ordinal_peers.py: Rscript ordinal_peers.R TABLE.csv OUT.json
# The table has the class number y, the predictors x1, x2, ..., a count n, and a design w, h, psu.
# Coefficients come in PolyOrdinal's order and signs: shared slopes, each cut's own, thresholds.
suppressMessages({library(ordinal); library(VGAM); library(survey); library(jsonlite)})
files <- commandArgs(trailingOnly = TRUE)
d <- read.csv(files[1])
d$y <- ordered(d$y)
x <- grep("^x", names(d), value = TRUE)
cuts <- nlevels(d$y) - 1
model <- reformulate(x, "y")
errors <- function(fit) sqrt(diag(vcov(fit)))
picked <- function(fit, at, signs = 1, llf = as.numeric(logLik(fit))) {
  list(params = unname(coef(fit)[at] * signs), bse = unname(errors(fit)[at]), llf = llf)
}
slopes_first <- c(cuts + seq_along(x), seq_len(cuts))
tight <- list(gradTol = 1e-10, relTol = 1e-12)
out <- list()

for (link in c("logit", "probit", "cloglog")) {
  fit <- clm(model, data = d, weights = n, link = link, control = tight)
  out[[link]] <- picked(fit, slopes_first)
  out[[link]]$anova <- drop1(fit, test = "Chisq")$LRT[-1]
  out[[link]]$parallel <- nominal_test(fit)$LRT[-1]
}

fit <- clm(reformulate(x[-1], "y"), nominal = ~x1, data = d, weights = n, control = tight)
at <- c(2 * cuts + seq_along(x[-1]), cuts + seq_len(cuts), seq_len(cuts))
out$partial <- picked(fit, at, rep(c(1, -1, 1), c(length(x) - 1, cuts, cuts)))

vector_fit <- function(family) vglm(model, family, d, weights = n, epsilon = 1e-13, maxit = 200)
kernel <- function(fit) sum(d$n * log(fitted(fit)[cbind(seq_len(nrow(d)), as.integer(d$y))]))
fit <- vector_fit(acat(parallel = TRUE))
out$adjacent <- picked(fit, slopes_first, rep(c(1, -1), c(length(x), cuts)), kernel(fit))
fit <- vector_fit(sratio(parallel = TRUE))
out$sequential <- picked(fit, slopes_first, rep(c(-1, 1), c(length(x), cuts)), kernel(fit))
# vglm's errors use the expected information. Binary logits of the rows at risk give the observed.
long <- do.call(rbind, lapply(seq_len(cuts), function(k) {
  transform(d[as.integer(d$y) >= k, ], cut = k, stops = as.integer(y) == k)
}))
fit <- glm(reformulate(c("0", "factor(cut)", x), "stops"), binomial, long, weights = n,
           epsilon = 1e-14)
out$sequential$bse <- unname(errors(fit)[slopes_first])

people <- d[rep(seq_len(nrow(d)), d$n), ]
design <- svydesign(~psu, strata = ~h, weights = ~w, data = people)
fit <- svyolr(model, design, control = list(reltol = 1e-15, maxit = 5000))
out$survey <- list(params = unname(coef(fit)), bse = unname(errors(fit)))

write_json(out, files[2], digits = 12, auto_unbox = TRUE, na = "null")
