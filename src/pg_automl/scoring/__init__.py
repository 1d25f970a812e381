"""From outputs to scores: links, losses, metrics and the weights of classes."""
