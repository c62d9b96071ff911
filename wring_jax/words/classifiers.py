"""The normals of linear classifiers of seed words, by scikit-learn."""

from typing import Any

import numpy as np
from jaxtyping import Float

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
    from sklearn.svm import SVC

    used = np.asarray(members).any(axis=1)
    rows, labels, groups = np.asarray(rows)[used], np.asarray(members)[used].argmax(axis=1), members.shape[1]
    # libsvm keeps its kernel in float32. Centred rows have the same normal, and lose fewer digits.
    rows = rows - rows.mean(axis=0)
    if loss == "logistic" and groups > 2:
        # Half of C continues the binary model, and the groups' weights sum to zero, so contrasts span them.
        return helmert(groups) @ LogisticRegression(C=c / 2, solver="newton-cg", tol=1e-10).fit(rows, labels).coef_
    model = (
        SVC(kernel="linear", C=c, tol=1e-7) if loss == "svm" else LogisticRegression(C=c, solver="newton-cg", tol=1e-10)
    )
    return np.concatenate([model.fit(rows, labels == group).coef_ for group in range(count_normals(groups, loss))])
