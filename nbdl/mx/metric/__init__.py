"""`mx.metric`."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.metric._base import (
    CompositeEvalMetric,
    CustomMetric,
    EvalMetric,
    alias,
    check_label_shapes,
    create,
    np,
    register,
)
from nbdl.mx.metric._measures import (
    F1,
    MAE,
    MCC,
    MSE,
    RMSE,
    Accuracy,
    CrossEntropy,
    Loss,
    NegativeLogLikelihood,
    PearsonCorrelation,
    Perplexity,
    TopKAccuracy,
)

__all__ = [
    "F1", "MAE", "MCC", "MSE", "RMSE", "Accuracy", "CompositeEvalMetric", "CrossEntropy", "CustomMetric",
    "EvalMetric", "Loss", "NegativeLogLikelihood", "PearsonCorrelation", "Perplexity", "TopKAccuracy",
    "alias", "check_label_shapes", "create", "np", "register",
]  # fmt: skip

_explain_missing(__name__)
