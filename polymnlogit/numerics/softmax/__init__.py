"""The loss of the softmax model, its penalised forms, and their derivatives."""
