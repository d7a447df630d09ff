"""A small 2-D network that tells how much of which pattern lies at which depth of the retina.

Each B-scan is first straightened along the RPE, so that a row is one layer even over drusen. The
rectified features of every convolution are averaged within bands of depth, and projected to one
short vector. Since that is linear, each place in the crop has its own share of the vector.

A crop is (batch, 3, B-scans, rows, A-scans), as `View.with_layers` gives it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from amdprog.networks.encoder import Encoder, Shape, feature_shape
from amdprog.params import BandParams, CropParams, NetworkParams

BANDS = 12
# Of a straightened B-scan's rows. The first part ends at the RPE, and the last begins at Bruch's
# membrane. Whatever lies between them is squeezed into the rest.
RETINA_SHARE, CHOROID_SHARE = 5 / 8, 1 / 3
_OF_THE_CROP = 3 / 4
_NEIGHBOURHOODS, _DETAIL_GAIN = 9, 4.0


def source_rows(crop: Tensor) -> Tensor:
    """The crop's row for each straightened pixel, as (batch, B-scans, rows, A-scans)."""
    rpe, bm = -crop[:, 1, :, :1], -crop[:, 2, :, :1]
    rows = _OF_THE_CROP * crop.shape[3]
    retina, choroid = round(RETINA_SHARE * rows), round(CHOROID_SHARE * rows)
    steps = round(rows) - retina - choroid + 1
    row = torch.arange(round(rows), device=crop.device)[:, None] - (retina - 1)
    squeezed = row.clamp(0, steps) / steps * (bm - rpe).clamp(min=0)
    return rpe.minimum(bm) + row.clamp(max=0) + squeezed + (row - steps).clamp(min=0)


def sample_rows(volume: Tensor, rows: Tensor) -> Tensor:
    """Linear interpolation along the depth of (batch, B-scans, rows, A-scans)."""
    rows = rows.clamp(0, volume.shape[2] - 1)
    above, below = rows.floor().long(), rows.ceil().long()
    return volume.gather(2, above).lerp(volume.gather(2, below), rows.frac())


def straighten(crop: Tensor) -> Tensor:
    return sample_rows(crop[:, 0], source_rows(crop))


class BandNetwork(nn.Module):
    """Its norms learn their statistics only in `embed`, whose batches hold many eyes."""

    def __init__(self, settings: BandParams) -> None:
        super().__init__()
        widths = [settings.channels * (level + 2) // 2 for level in range(settings.layers)]
        self.convolutions = nn.ModuleList(
            [nn.Conv2d(2, widths[0], 5, 2, 2, bias=False, padding_mode="replicate")]
        )
        for level in range(1, settings.layers):
            stride = (1, 2) if level % 2 else (2, 2)
            self.convolutions.append(
                nn.Conv2d(widths[level - 1], widths[level], 3, stride, 1, bias=False)
            )
        self.norms = nn.ModuleList(map(nn.BatchNorm2d, widths))
        self.pooled_norm = nn.BatchNorm1d(sum(widths) * BANDS, affine=False)
        self.projection = nn.Linear(sum(widths) * BANDS, settings.features, bias=False)

    def embed(self, bscans: Tensor) -> Tensor:
        """(batch, features), from straightened B-scans (batch, B-scans, rows, A-scans)."""
        pooled = self._by_band(bscans, (1, 1), learning=self.training).flatten(1)
        return self.projection(self.pooled_norm(pooled))  # type: ignore[no-any-return]

    def forward(self, crop: Tensor, grid: tuple[int, ...]) -> Tensor:
        """(batch, features, *grid), whose mean over the grid is the crop's `embed`."""
        (bscans, depth, ascans), rows = grid, source_rows(crop)
        pooled = self._by_band(sample_rows(crop[:, 0], rows), (bscans, ascans), learning=False)
        pooled = _normalised(pooled.flatten(1, 2), self.pooled_norm, False).view_as(pooled)
        weight = self.projection.weight.view(-1, *pooled.shape[1:3])
        # Each band goes back to the depth in the crop that it was taken from.
        middles = F.adaptive_avg_pool3d(rows[:, None], (bscans, BANDS, ascans))
        cells = ((middles + 0.5) * depth / crop.shape[3] - 0.5).clamp(0, depth - 1)
        nearness = 1 - (cells - torch.arange(depth, device=crop.device)[:, None, None, None]).abs()
        shares = torch.einsum("ncrba,fcr->nfrba", pooled, weight)
        return depth * torch.einsum("nfrba,ndbra->nfbda", shares, nearness.clamp(min=0))

    def _by_band(self, bscans: Tensor, grid: tuple[int, int], *, learning: bool) -> Tensor:
        """(batch, channels, `BANDS`, *grid), for a grid of B-scans and A-scans."""
        x, pooled = _with_detail(bscans.flatten(0, 1)), []
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = _normalised(convolution(x), norm, learning).relu()
            pooled.append(F.adaptive_avg_pool2d(x, (BANDS, grid[1])))
        bands = torch.unflatten(torch.cat(pooled, dim=1), 0, (len(bscans), grid[0], -1))
        return bands.mean(dim=2).permute(0, 2, 3, 1, 4).contiguous()


def _with_detail(bscans: Tensor) -> Tensor:
    """A second channel, of what differs from its neighbours in the layer.

    The contrast between layers is far larger, and would otherwise take up the first convolution.
    """
    width = bscans.shape[2] // _NEIGHBOURHOODS | 1
    around = F.avg_pool1d(bscans, width, 1, width // 2, count_include_pad=False)
    return torch.stack([bscans, _DETAIL_GAIN * (bscans - around)], dim=3).permute(0, 3, 1, 2)


def _normalised(x: Tensor, norm: nn.Module, learning: bool) -> Tensor:
    assert isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d)
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, learning)


class JoinedEncoder(Encoder):
    """Morph-SSL's features, and after them those of a `BandNetwork` on the same grid."""

    def __init__(self, settings: NetworkParams) -> None:
        super().__init__(settings)
        self.bands = BandNetwork(settings.bands)

    def forward(self, crop: Tensor) -> Tensor:
        features = self.for_morphing(crop[:, :1])
        with torch.autocast(crop.device.type, enabled=False):
            return torch.cat([features, self.bands(crop, features.shape[2:])], dim=1)


def joined_shape(crop: CropParams, network: NetworkParams) -> Shape:
    channels, bscans, rows, ascans = feature_shape(crop, network)
    return channels + network.bands.features, bscans, rows, ascans
