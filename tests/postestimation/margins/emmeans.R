# Writes emmeans.json. Run it from the repository's root.
library(emmeans)
df <- read.csv("datasets/anes96.csv")
df$school <- factor(cut(df$educ, c(0, 3, 5, 7), labels = FALSE))
df$party <- factor(cut(df$PID, c(-1, 1, 4, 6), labels = FALSE))
rows <- function(x) as.data.frame(x)[, c(attr(summary(x), "estName"), "SE")]

# emmeans averages counterfactually over the rows for a GLM.
binary <- glm(vote ~ poly(age, 2) * school + selfLR, binomial, df, control = list(epsilon = 1e-14))
averaged <- emmeans(ref_grid(binary, counterfactuals = "school"), "school")

# For three classes, a grid of the variables is a table of rows.
many <- nnet::multinom(party ~ scale(age) * school + selfLR, df, reltol = 1e-16, maxit = 5000,
                       Hess = TRUE, trace = FALSE)
grid <- emmeans(many, ~ age * school | party, at = list(age = c(30, 60), selfLR = 2:6), mode = "prob")
logs <- regrid(grid, "log")

jsonlite::write_json(list(
  averaged = rows(averaged),
  pairwise = rows(contrast(averaged, "revpairwise")),
  joint = test(contrast(averaged, "trt.vs.ctrl"), joint = TRUE)$F.ratio,
  grid = rows(grid),
  second = rows(contrast(grid, interaction = "trt.vs.ctrl")),
  log_ratios = rows(contrast(logs, "trt.vs.ctrl", by = c("school", "party")))
), "tests/postestimation/margins/emmeans.json", digits = 12, dataframe = "values")
