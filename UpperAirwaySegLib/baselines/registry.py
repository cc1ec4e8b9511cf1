"""The registry that callers pass to the model loader and to the predictors."""

from ..inference.baseline_method import BaselineRegistry
from .bommineni import BommineniMethod
from .xie import XieMethod

BOMMINENI = BommineniMethod()
XIE = XieMethod()
#: Xie's method is last, so its lumen takes precedence if a directory holds models of both.
BASELINES = BaselineRegistry((BOMMINENI, XIE))
