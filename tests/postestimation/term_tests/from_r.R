# Makes from_r.json. Run from the repository's root.
suppressMessages({library(car); library(nnet); library(survey); library(jsonlite)})
d <- read.csv("datasets/anes96.csv")
row <- seq_len(nrow(d)) - 1
d$school <- factor(pmin(pmax(d$educ, 3), 6))
d$side <- factor(findInterval(d$PID, c(2, 5)))
d$w <- 1 + d$TVnews + 3 * (row %% 3)
d$stratum <- row %% 8
d$psu <- row %% 24
tight <- glm.control(epsilon = 1e-14, maxit = 100)
columns <- function(a) list(statistic = a[[grep("Chisq$", names(a))[1]]], df = a$Df)

binary <- glm(vote ~ poly(age, 2) * school * selfLR + income, binomial, d, control = tight)
several <- multinom(side ~ poly(age, 2) * school + income, d, trace = FALSE, reltol = 1e-15, maxit = 2000)
# The update that regTermTest makes must find the design.
weighted <- svydesign(~1, weights = ~w, data = d)
clustered <- svydesign(~psu, strata = ~stratum, weights = ~w, data = d)
rao_scott <- function(fit, df) {
  tests <- lapply(list(~poly(age, 2), ~school, ~income, ~poly(age, 2) + school + income),
                  regTermTest, model = fit, method = "LRT", df = df)
  list(statistic = sapply(tests, `[[`, "chisq"), pvalue = sapply(tests, `[[`, "p"),
       effects = lapply(tests, function(test) I(test$lambda)))
}
by_weights <- svyglm(vote ~ poly(age, 2) + school + income, weighted, family = quasibinomial, control = tight)
by_design <- svyglm(vote ~ poly(age, 2) + school + income, clustered, family = quasibinomial, control = tight)
write_json(list(
  lr = columns(Anova(binary, test = "LR")), wald = columns(Anova(binary, test = "Wald")),
  terms = rownames(Anova(binary)), multinomial = columns(Anova(several)),
  weights = rao_scott(by_weights, Inf), design = rao_scott(by_design, 16),
  influence = list(leverage = hatvalues(binary)[1:8], cooks = cooks.distance(binary)[1:8])
), "tests/postestimation/term_tests/from_r.json", digits = 13)
