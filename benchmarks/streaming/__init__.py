"""The suite's streams: their protocols, our calls and the peers'."""
