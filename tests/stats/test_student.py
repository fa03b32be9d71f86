import pytest
from scipy.special import stdtrit

from perfgate.stats.student import t_quantile


@pytest.mark.parametrize("degrees", [1, 2, 4, 9, 39, 500, 20_000])
def test_quantiles_agree_with_scipy(degrees):
    for tail in (0.3, 0.05, 0.003, 1e-6, 1e-12):
        assert t_quantile(tail, degrees) == pytest.approx(-stdtrit(degrees, tail), rel=1e-3)
