"""`mx.mod`: training symbols."""

from nbdl.mx.base import explain_missing as _explain_missing
from nbdl.mx.module.base_module import BaseModule
from nbdl.mx.module.bucketing_module import BucketingModule
from nbdl.mx.module.module import Module

__all__ = ["BaseModule", "BucketingModule", "Module"]

_explain_missing(__name__)
