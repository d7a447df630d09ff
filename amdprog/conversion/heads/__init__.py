"""The choices of `ttc.head`."""

from amdprog.conversion.heads.head import HeadKind
from amdprog.conversion.heads.paper import MULTILABEL, PAPER
from amdprog.conversion.heads.survival import SURVIVAL
from amdprog.params import HeadName

HEADS: dict[HeadName, HeadKind] = {
    "survival": SURVIVAL,
    "paper": PAPER,
    "multilabel": MULTILABEL,
}
