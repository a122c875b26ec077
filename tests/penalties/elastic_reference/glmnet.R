# Writes glmnet.json: glmnet's probabilities on some rows of anes96. Run from the repository's root.
library(glmnet)
df <- read.csv("datasets/anes96.csv")
df$w <- 1 + seq_len(nrow(df)) %% 3
x <- as.matrix(df[c("age", "educ", "income", "selfLR", "TVnews", "popul")])
rows <- seq(1, nrow(df), 120)
cases <- expand.grid(outcome = c("PID", "vote"), l1_ratio = c(1, 0.4), grouped = c(FALSE, TRUE),
                     alpha = c(25, 2), stringsAsFactors = FALSE)
cases$weighted <- cases$alpha == 2
cases$probabilities <- lapply(seq_len(nrow(cases)), function(at) with(cases[at, ], {
  w <- if (weighted) df$w else rep(1, nrow(df))
  fit <- glmnet(x, factor(df[[outcome]]), family = "multinomial", weights = w, alpha = l1_ratio,
                type.multinomial = if (grouped) "grouped" else "ungrouped",
                lambda = alpha * 2^(4:0) / sum(w), thresh = 1e-18, maxit = 1e7)
  unname(predict(fit, x[rows, ], type = "response")[, , 5])
}))
jsonlite::write_json(cases, "tests/penalties/elastic_reference/glmnet.json", digits = 9)
