# Writes unshrunk.json: glmnet's probabilities on some rows of anes96, with no penalty on age and
# educ. Run from the repository's root.
library(glmnet)
df <- read.csv("datasets/anes96.csv")
x <- as.matrix(df[c("age", "educ", "income", "selfLR", "TVnews", "popul")])
factors <- c(0, 0, 1, 1, 1, 1)  # glmnet scales them to a mean of 1
cases <- expand.grid(outcome = c("PID", "vote"), l1_ratio = c(1, 0.4, 0), grouped = c(FALSE, TRUE),
                     stringsAsFactors = FALSE)
cases <- cases[cases$l1_ratio > 0 | !cases$grouped, ]
rownames(cases) <- NULL
cases$probabilities <- lapply(seq_len(nrow(cases)), function(at) with(cases[at, ], {
  fit <- glmnet(x, factor(df[[outcome]]), family = "multinomial", alpha = l1_ratio,
                type.multinomial = if (grouped) "grouped" else "ungrouped", penalty.factor = factors,
                lambda = 15 * 2^(4:0) / nrow(df) * mean(factors), thresh = 1e-18, maxit = 1e7)
  unname(predict(fit, x[seq(1, nrow(df), 240), ], type = "response")[, , 5])
}))
jsonlite::write_json(cases, "tests/penalties/elastic_reference/unshrunk.json", digits = 9)
