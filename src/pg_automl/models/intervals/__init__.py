"""intervals: quantiles of a signal's intervals, read by extremely randomised trees."""
