"""What `related.py` needs: the databases of the suite, our side and the peer's."""
