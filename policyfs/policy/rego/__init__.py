"""The Rego chain and its evaluators."""
