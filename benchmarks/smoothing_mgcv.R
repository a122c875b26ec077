# mgcv's held-out probabilities for prediction.py. It prints the CPU seconds of the fits.
suppressMessages(library(mgcv))
given <- commandArgs(TRUE)
rows <- read.csv(given[1])
numbers <- grep("^x", names(rows), value = TRUE)
factors <- grep("^g", names(rows), value = TRUE)
rows[factors] <- lapply(rows[factors], factor)
n_classes <- max(rows$y) + 1
probabilities <- matrix(NA, nrow(rows), n_classes)
setTimeLimit(cpu = 30)
start <- proc.time()
for (fold in unique(rows$fold)) {
  train <- rows[rows$fold != fold, ]
  test <- rows[rows$fold == fold, ]
  sizes <- pmin(10, sapply(train[numbers], function(x) length(unique(x))))
  curves <- ifelse(sizes < 3, numbers, sprintf("s(%s, k = %d)", numbers, sizes))
  if (given[3] == "True") curves <- sprintf("s(%s)", paste(numbers, collapse = ", "))
  side <- paste("~", paste(c(curves, factors), collapse = " + "))
  if (n_classes == 2) {
    fit <- gam(as.formula(paste("y", side)), binomial, train, method = "REML")
    second <- predict(fit, test, type = "response")
    found <- cbind(1 - second, second)
  } else {
    sides <- lapply(c(paste("y", side), rep(side, n_classes - 2)), as.formula)
    fit <- gam(sides, multinom(n_classes - 1), train, optimizer = "efs")
    found <- predict(fit, test, type = "response")
  }
  probabilities[rows$fold == fold, ] <- found
}
cat(sum((proc.time() - start)[1:2]))
write.csv(probabilities, given[2], row.names = FALSE)
