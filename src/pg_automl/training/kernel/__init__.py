"""The training steps of a feed-forward network, compiled by Numba.

For a small network, calling torch takes far longer than the arithmetic. The kernel takes many steps
in one call, on the very memory of the network and its optimizer, so all else is torch's as usual.
Values are laid out (features, rows), so that every inner loop runs along the rows.
"""
