"""The normals of linear classifiers of seed words, by scikit-learn."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

LOSSES = ("svm", "logistic")


def count_normals(groups: int, loss: str) -> int:
    return groups if loss == "svm" and groups > 2 else groups - 1


def normals(
    rows: Float[Any, "rows dim"], members: Float[Any, "rows groups"], loss: str, c: float
) -> Float[np.ndarray, "normals dim"]:
    """The w that minimises ½‖w‖² + C Σ loss, with an intercept that is not penalised. Rows in no group are padding.

    With two groups, the one normal points to the first. With more, the SVM sets each group against the rest.
    """
    from scipy.linalg import helmert
    from sklearn.linear_model import LogisticRegression

    used = np.asarray(members).any(axis=1)
    rows, labels, groups = np.asarray(rows)[used], np.asarray(members)[used].argmax(axis=1), members.shape[1]
    # libsvm keeps its kernel in float32. Centred rows have the same normal, and lose fewer digits.
    rows = rows - rows.mean(axis=0)
    if loss == "logistic" and groups > 2:
        # Half of C continues the binary model, and the groups' weights sum to zero, so contrasts span them.
        return helmert(groups) @ LogisticRegression(C=c / 2, solver="newton-cg", tol=1e-10).fit(rows, labels).coef_
    if loss == "logistic":
        return LogisticRegression(C=c, solver="newton-cg", tol=1e-10).fit(rows, labels == 0).coef_
    return np.stack([_svm_normal(rows, labels == group, c) for group in range(count_normals(groups, loss))])


def _svm_normal(rows: Float[np.ndarray, "rows dim"], inside: Bool[np.ndarray, " rows"], c: float) -> np.ndarray:
    """The SVM's normal or, where the SVM does no better than a constant, the difference of the two sides' means.

    With sides of unequal size the hinge loss can be least at w = 0 although the means differ, and the solver then
    returns its rounding errors. The means' difference is the normal of an SVM with balanced sides and a small C.
    """
    from sklearn.svm import SVC

    model = SVC(kernel="linear", C=c, tol=1e-7).fit(rows, inside)
    normal = model.coef_[0]
    margins = np.where(inside, 1, -1) * model.decision_function(rows)
    objective = normal @ normal / 2 + c * np.maximum(1 - margins, 0).sum()
    objective_at_zero = 2 * c * min(inside.sum(), (~inside).sum())
    if objective < objective_at_zero * (1 - 1e-9):
        return normal
    return rows[inside].mean(axis=0) - rows[~inside].mean(axis=0)
