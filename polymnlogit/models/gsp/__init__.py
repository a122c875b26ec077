"""The generalized softmax perceptron."""
