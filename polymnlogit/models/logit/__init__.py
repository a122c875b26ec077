"""The polynomial multinomial logit."""
