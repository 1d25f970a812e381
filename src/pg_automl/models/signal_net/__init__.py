"""Networks for multichannel signals of any length, with scalars beside them."""

from pg_automl.models.signal_net.family import SignalNet

__all__ = ["SignalNet"]
