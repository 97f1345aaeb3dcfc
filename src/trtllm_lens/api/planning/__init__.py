"""The search over deployments: which to try, what each would give, and how they rank."""
