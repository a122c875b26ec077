# Searching them for doctests would import them under a second name, and register a second Probit.
collect_ignore = ["cases.py", "probit.py"]
