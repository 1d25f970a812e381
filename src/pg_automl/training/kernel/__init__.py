"""Training on the CPU, compiled by Numba: a feed-forward network's steps, and a long convolution.

On small arrays, calling torch takes far longer than the arithmetic. The kernel does much in one
call, on the very memory of the network and its optimizer, so all else is torch's as usual.
A feed-forward network's values are laid out (features, rows), and inner loops run along the rows.
"""
