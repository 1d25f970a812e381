"""The only code that knows what earlier releases stored.

A step rewrites plain JSON in place, before any dataclass is built from it. It imports no live code
but `common`, so that it goes on meaning what it meant when it was written.
"""
