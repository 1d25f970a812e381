"""The parts of `suite.py`: the data sets, who competes on them, and the comparison."""
