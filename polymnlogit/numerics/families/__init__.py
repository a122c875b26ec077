"""What turns a row's exponents into the probabilities of its classes."""
