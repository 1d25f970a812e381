-- The routines and views that `common/routines/` declares, as `admin/wrappers.py` writes them.

@routines@
