"""Run this, with R installed, to write survival::clogit's fits to choice_peers.json."""

import json
import subprocess
import tempfile
from pathlib import Path

from choice_data import travel

OTHERS = "bus + car + rail"
BY_INCOME = "bus + I(bus*income) + car + I(car*income) + rail + I(rail*income)"
# In the order of our coefficients: the shared ones, and then class by class.
FORMULAS = {
    "shared": f"price + I(price^2) + time + {BY_INCOME}",
    "specific": "price + I(air*time) + bus + I(bus*time) + car + I(car*time) + rail + I(rail*time)",
    "unlabelled": "seat + log(price) + price:income",
    "available": BY_INCOME,
}
SCRIPT = """
library(survival)
d <- read.csv(commandArgs(TRUE)[1])
d$one <- 1
for (m in unique(d$mode)) d[[m]] <- as.numeric(d$mode == m)
f <- terms(as.formula(paste("Surv(one, choice) ~", commandArgs(TRUE)[2],
  "+ strata(person)")), specials = "strata", keep.order = TRUE)
fit <- coxph(f, d, method = "exact", eps = 1e-13, toler.chol = 1e-14)  # what clogit calls
cat(format(c(fit$loglik, coef(fit), sqrt(diag(vcov(fit)))), digits = 15))
"""


def clogit(path, formula):
    command = ["Rscript", "-e", SCRIPT, str(path), formula]
    null, llf, *rest = map(float, subprocess.check_output(command, text=True).split())
    half = len(rest) // 2
    return {"equal_shares": null, "llf": llf, "params": rest[:half], "bse": rest[half:]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.csv")
        travel().astype({"choice": int}).to_csv(path, index=False)
        fits = {name: clogit(path, rhs) for name, rhs in (FORMULAS | {"null": OTHERS}).items()}
    Path(__file__).with_suffix(".json").write_text(json.dumps(fits, indent=1) + "\n")
