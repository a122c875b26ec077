"""The data of the speed benchmarks. Labels are drawn from the model, with overlapping classes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import polymnlogit


@dataclass(frozen=True)
class Workload:
    rows: int
    classes: int
    variables: int
    degree: int = 1

    @property
    def columns(self):
        return [f"x{j + 1}" for j in range(self.variables)]

    @property
    def formula(self):
        if self.degree == 1:
            return "y ~ " + " + ".join(self.columns)
        return f"y ~ poly({', '.join(self.columns)}, degree={self.degree})"

    def data(self, seed=0, rows=None):
        """Polynomials get uniform variables on [-1, 1]; tables get AR(1) normals with ρ = 0.7."""
        rng, model_rng, rows = (
            np.random.default_rng(seed),
            np.random.default_rng(99),
            rows or self.rows,
        )
        if self.degree > 1:
            x = rng.uniform(-1, 1, (self.variables, rows))
        else:
            x = rng.normal(size=(self.variables, rows))
            for j in range(1, self.variables):
                x[j] = 0.7 * x[j - 1] + np.sqrt(1 - 0.7**2) * x[j]
        size = polymnlogit.poly(*x[:, :1], self.degree).shape[1]
        slopes = model_rng.normal(size=(size, self.classes)) * (
            1 if self.degree > 1 else size**-0.5
        )
        labels = np.empty(rows, dtype=np.int64)
        for at in range(0, rows, 100_000):
            exponents = polymnlogit.poly(*x[:, at : at + 100_000], self.degree) @ slopes
            labels[at : at + 100_000] = (exponents + rng.gumbel(size=exponents.shape)).argmax(
                axis=1
            )
        return pd.DataFrame({**dict(zip(self.columns, x, strict=True)), "y": labels})


class Anes(Workload):
    def data(self, seed=0, rows=None):
        frame = polymnlogit.datasets.load("anes96")
        chosen = frame[["logpopul", "selfLR", "age", "educ", "income", "PID"]]
        return chosen.set_axis([*self.columns, "y"], axis=1)


WORKLOADS = {
    "curve": Workload(1_000_000, 3, 1, 4),
    "surface": Workload(100_000, 6, 2, 8),
    "table": Workload(200_000, 10, 49),
    "binary": Workload(1_000_000, 2, 19),
    "small": Anes(944, 7, 5),
}
