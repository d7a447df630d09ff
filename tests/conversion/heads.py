from types import SimpleNamespace

from amdprog.conversion.heads import HEADS


def build_head(shape, settings):
    return HEADS[settings.head].build(
        SimpleNamespace(features=shape, pooling=None, band_features=0), settings
    )
